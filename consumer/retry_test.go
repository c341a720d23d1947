package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

func TestEveryKindOfFailureIsTriedAgainOnTheOriginalMessage(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var attempts []int
		var fences []uint64
		r.broker.Publish(consumer.Message{Body: []byte(`{"ref":"k"}`), Headers: consumer.Headers{{Name: "h", Value: "v"}}})
		r.lease(consumer.Config{Key: consumer.Field("ref")}, func(ctx context.Context, m *consumer.Message) error {
			assert.JSONEq(t, `{"ref":"k"}`, string(m.Body))
			assert.Equal(t, "v", m.Headers.Get("H"))
			assert.Equal(t, store.Scope{Name: "billing", Topic: "messages"}.ID(m.Key), m.ID)
			attempts, fences = append(attempts, m.Attempt), append(fences, m.Fence)
			m.Body[8], m.Headers[0].Value, m.Key = 'X', "changed", "changed"
			switch m.Attempt {
			case 1:
				return errPassing
			case 2:
				panic("out of range")
			case 3:
				<-ctx.Done()
				return ctx.Err()
			}
			return nil
		})
		r.settle()
		assert.Equal(t, []int{1, 2, 3, 4}, attempts)
		assert.IsIncreasing(t, fences)
		assert.Equal(t, store.StateDone, r.record(`k`).State)
		assert.Empty(t, r.broker.Letters())
	})
}

func TestAFailureBeforeARestartIsNotADuplicateAfterIt(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.broker.Publish(msg("k", ""))
		require.NoError(t, r.lease(consumer.Config{}, func(context.Context, *consumer.Message) error { return errPassing }).stop())
		assert.Equal(t, errPassing.Error(), r.record("k").Reason)

		var ran calls
		r.lease(consumer.Config{}, ran.handle)
		r.settle()
		assert.Equal(t, []string{"k"}, ran.list())
	})
}

func TestTheHandlersErrorSetsTheWait(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		errs := []error{errPassing, errPassing, retry.After(errPassing, time.Hour), retry.Snooze(time.Minute), retry.Snooze(time.Minute), nil}
		var waits []time.Duration
		var attempts []int
		last := time.Now()
		r.broker.Publish(msg("k", ""))
		r.lease(consumer.Config{Retry: retry.Policy{Attempts: 4, NoJitter: true}}, func(_ context.Context, m *consumer.Message) error {
			waits, attempts, last = append(waits, time.Since(last)), append(attempts, m.Attempt), time.Now()
			return errs[len(waits)-1]
		})
		r.settle()
		assert.Equal(t, []time.Duration{0, 200 * time.Millisecond, 400 * time.Millisecond, time.Hour, time.Minute, time.Minute}, waits)
		assert.Equal(t, []int{1, 2, 3, 4, 4, 4}, attempts)
		assert.Empty(t, r.broker.Letters())
	})
}

func TestAHandlerThatIgnoresItsContextKeepsItsClaimAndItsLane(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ran calls
		handle := func(_ context.Context, m *consumer.Message) error {
			if m.Key == "slow" {
				time.Sleep(10 * time.Minute)
			}
			ran.add(m.Key)
			return nil
		}
		r.broker.Publish(msg("slow", "x"), msg("next", "x"))
		r.lease(consumer.Config{}, handle)
		r.lease(consumer.Config{}, handle)
		time.Sleep(9 * time.Minute)
		assert.Equal(t, 2, r.broker.Pending())
		r.settle()
		assert.Equal(t, []string{"slow", "next"}, ran.list())
	})
}
