package consumertest_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/consumer/consumertest"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	payment     = consumertest.Message("p1", `{"cents":100}`)
	errDeclined = errors.New("declined")
)

func always(err error) func(context.Context, *consumer.Message) error {
	return func(context.Context, *consumer.Message) error { return err }
}

// quickly runs a test on virtual time, and fails it if it waited for a second.
func quickly(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		test(t)
		assert.Less(t, time.Since(start), time.Second)
	})
}

func TestKeysAreRememberedBetweenCalls(t *testing.T) {
	quickly(t, func(t *testing.T) {
		h := consumertest.Lease(consumer.Config{}, always(nil))
		_, err := h.Deliver(t.Context(), payment)
		require.NoError(t, err)

		report, err := h.Deliver(t.Context(), payment, consumertest.Message("p1", `{"cents":999}`))
		require.NoError(t, err)
		assert.Empty(t, report.Runs)
		assert.Equal(t, 1, report.Duplicates)
		require.Len(t, report.Letters, 1)
		assert.Equal(t, consumer.ReasonMismatch, report.Letters[0].Reason)

		_, err = h.Crash(t.Context(), payment)
		require.ErrorContains(t, err, "no crash took place")
	})
}

func TestCrashShowsAnEffectThatRepeats(t *testing.T) {
	quickly(t, func(t *testing.T) {
		h := consumertest.Lease(consumer.Config{Lease: time.Hour, Retry: retry.Policy{Attempts: 1}}, always(nil))
		report, err := h.Crash(t.Context(), payment)
		require.NoError(t, err)
		require.Len(t, report.Runs, 2)
		first, second := report.Runs[0], report.Runs[1]
		require.ErrorIs(t, first.Err, consumertest.ErrCrashed)
		require.NoError(t, second.Err)
		assert.True(t, second.Message.Reclaimed)
		assert.Equal(t, first.Message.ID, second.Message.ID)
		assert.Greater(t, second.Message.Fence, first.Message.Fence)
	})
}

type busyCounter struct {
	observe.Nop
	count atomic.Int32
}

func (b *busyCounter) Observe(event observe.Event) {
	if event.Outcome == observe.Busy {
		b.count.Add(1)
	}
}

func TestRacingCopiesMeetAtTheKey(t *testing.T) {
	quickly(t, func(t *testing.T) {
		var busy busyCounter
		h := consumertest.Lease(consumer.Config{Observer: &busy}, always(nil))
		report, err := h.Race(t.Context(), payment)
		require.NoError(t, err)
		assert.Len(t, report.Runs, 1)
		assert.Equal(t, 1, report.Duplicates)
		assert.Positive(t, busy.count.Load())

		report, err = h.Race(t.Context(), consumer.Message{Body: []byte("no key")})
		require.NoError(t, err)
		assert.Len(t, report.Runs, 2, "a resend with no key can't be recognised")
	})
}

func TestExhaustedMessageIsALetterThatCanBeReplayed(t *testing.T) {
	quickly(t, func(t *testing.T) {
		h := consumertest.Lease(consumer.Config{Retry: retry.Policy{Attempts: 4, Initial: time.Minute}}, always(nil))
		report, err := h.Fail(t.Context(), payment, 4)
		require.NoError(t, err)
		require.Len(t, report.Runs, 4)
		require.ErrorIs(t, report.Runs[3].Err, consumertest.ErrInjected)
		require.Len(t, report.Letters, 1)
		assert.Equal(t, consumer.ReasonExhausted, report.Letters[0].Reason)

		report, err = h.Replay(t.Context(), report.Letters...)
		require.NoError(t, err)
		require.Len(t, report.Runs, 1)
		assert.Equal(t, 1, report.Runs[0].Message.Replays)
	})
}

func TestHandlersOwnWaitsAreCutShortAndPanicsReported(t *testing.T) {
	quickly(t, func(t *testing.T) {
		runs := 0
		report, err := consumertest.Lease(consumer.Config{}, func(context.Context, *consumer.Message) error {
			if runs++; runs == 3 {
				panic("nil map")
			}
			return []error{retry.Snooze(time.Hour), retry.After(errDeclined, time.Hour), nil, nil}[runs-1]
		}).Deliver(t.Context(), payment)
		require.NoError(t, err)
		require.Len(t, report.Runs, 4)
		require.ErrorIs(t, report.Runs[1].Err, errDeclined)
		require.ErrorContains(t, report.Runs[2].Err, "nil map")
		assert.Equal(t, 3, report.Runs[3].Message.Attempt)
	})
}

func TestWhatEndsAConsumerIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := consumertest.Lease(consumer.Config{DeadLetter: consumer.Halt}, always(errDeclined)).Race(t.Context(), payment)
		require.ErrorIs(t, err, consumer.ErrHalted)

		_, err = consumertest.Lease(consumer.Config{Concurrency: -1}, always(nil)).Deliver(t.Context())
		require.ErrorContains(t, err, "Config.Concurrency")

		_, err = consumertest.Lease(consumer.Config{}, always(retry.Snooze(time.Hour))).Deliver(t.Context(), payment)
		require.ErrorContains(t, err, "has not settled")

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = consumertest.Lease(consumer.Config{}, always(nil)).Deliver(ended, payment)
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestAnOutageShowsWhetherAHandlerRidesItOut(t *testing.T) {
	errDown := errors.New("503 Service Unavailable")
	for name, c := range map[string]struct {
		failure           error
		messages, letters int
		paused            bool
	}{
		"named":        {retry.Outage(errDown), 1, 0, true},
		"three lanes":  {errDown, 3, 0, true},
		"one lane":     {errDown, 1, 1, false},
		"as permanent": {retry.Permanent(errDown), 3, 3, false},
		"snoozed":      {retry.Snooze(time.Minute), 1, 0, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var down atomic.Bool
			h := consumertest.Lease(consumer.Config{}, func(context.Context, *consumer.Message) error {
				if down.Load() {
					return c.failure
				}
				return nil
			})
			var messages []consumer.Message
			for n := range c.messages {
				messages = append(messages, consumertest.Message(fmt.Sprint(n), "{}"))
			}
			report, err := h.Outage(t.Context(), down.Store, messages...)
			require.NoError(t, err, name)
			assert.Len(t, report.Letters, c.letters, name)
			assert.Equal(t, c.paused, report.Paused, name)
			assert.False(t, down.Load(), name)
		})
	}
}
