package consumer_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

func TestADeadLetterLeavesItsLaneAndOnlyAReplayOrAResendRunsAgain(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		const oddText = "say \"no\"\x00\r\n\xff"
		var ran calls
		r.broker.Publish(msg("bad", "x"), msg("good", "x"))
		r.lease(consumer.Config{Retry: retry.Policy{Attempts: 2}}, func(_ context.Context, m *consumer.Message) error {
			if ran.add(m.Key) <= 4 && m.Key == "bad" {
				m.Body[0] = 'X'
				return errors.New(oddText + strings.Repeat("!", 1<<20))
			}
			return nil
		})
		r.settle()
		assert.Equal(t, []string{"bad", "bad", "good"}, ran.list())
		require.Len(t, r.broker.Letters(), 1)
		letter := r.broker.Letters()[0]
		assert.Equal(t, consumer.ReasonExhausted, letter.Reason)
		assert.Equal(t, 2, letter.Attempts)
		assert.Equal(t, oddText+strings.Repeat("!", 4096-len(oddText)), letter.Error)
		assert.Equal(t, msg("bad", "x").Body, letter.Message.Body)
		assert.Equal(t, r.record("bad").ID, letter.Message.ID)
		assert.Contains(t, r.record("bad").Reason, letter.ID)

		r.broker.Publish(msg("bad", "x"))
		r.settle()
		r.broker.Rewind()
		r.settle()
		assert.Len(t, ran.list(), 5, "the resend had fresh attempts, and the redeliveries none")
		assert.Len(t, r.broker.Letters(), 2)

		r.broker.Replay(letter)
		r.settle()
		assert.Len(t, ran.list(), 6)
		assert.Equal(t, store.StateDone, r.record("bad").State)
		assert.NotContains(t, r.log.String(), "payload")
	})
}

func TestAReusedKeyAndAMissingKeyAreDeadLettersOnce(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ran calls
		other, respelt := msg("k", "x"), msg("k", "x")
		other.Body, respelt.Body = []byte(`{"secret":"other"}`), []byte(`{ "secret" : "payload" }`)
		r.broker.Publish(msg("k", "x"), other, respelt, consumer.Message{RecordKey: []byte("x")})
		r.lease(consumer.Config{Key: consumer.Header("Idempotency-Key")}, ran.handle)
		r.settle()
		r.broker.Rewind()
		r.settle()

		letters := r.broker.Letters()
		require.Len(t, letters, 2)
		assert.Equal(t, []consumer.Reason{consumer.ReasonMismatch, consumer.ReasonNoKey}, []consumer.Reason{letters[0].Reason, letters[1].Reason})
		assert.Equal(t, []string{"k"}, ran.list())

		letters[0].Rekey("k2")
		r.broker.Replay(letters[0])
		r.settle()
		assert.Equal(t, []string{"k", "k2"}, ran.list())
	})
}

func TestAHandlerThatAlwaysTimesOutStillBecomesADeadLetter(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.broker.Publish(msg("k", ""))
		r.lease(consumer.Config{}, func(ctx context.Context, _ *consumer.Message) error {
			<-ctx.Done()
			return ctx.Err()
		})
		r.settle()
		require.Len(t, r.broker.Letters(), 1)
		assert.Equal(t, 10, r.broker.Letters()[0].Attempts)
		assert.Contains(t, r.broker.Letters()[0].Error, "took more than 1m0s")
	})
}

func TestNothingIsAcknowledgedUntilItsLetterIsStored(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ran calls
		mended := time.Now().Add(time.Minute)
		r.broker.OnPut = func(context.Context, *consumer.Letter) error {
			if time.Now().Before(mended) {
				return errPassing
			}
			return nil
		}
		r.broker.Publish(consumer.Message{Body: []byte("not JSON")})
		r.lease(consumer.Config{}, func(_ context.Context, m *consumer.Message) error {
			ran.add(m.Key)
			return m.JSON(new(struct{}))
		})
		time.Sleep(59 * time.Second)
		assert.Equal(t, 1, r.broker.Pending())
		r.settle()
		assert.Len(t, ran.list(), 1)
		require.Len(t, r.broker.Letters(), 1)
		assert.Equal(t, consumer.ReasonPermanent, r.broker.Letters()[0].Reason)
	})
}

func TestHaltEndsRunAtTheFailedMessage(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ran calls
		r.broker.Publish(msg("a", "x"), msg("bad", "x"), msg("c", "x"))
		i := r.lease(consumer.Config{DeadLetter: consumer.Halt}, func(_ context.Context, m *consumer.Message) error {
			if ran.add(m.Key); m.Key == "bad" {
				return retry.Permanent(errPassing)
			}
			return nil
		})
		<-i.ended
		assert.ErrorIs(t, i.stop(), consumer.ErrHalted)
		assert.Equal(t, []string{"a", "bad"}, ran.list())
		assert.Equal(t, 2, r.broker.Pending())

		r.lease(consumer.Config{DeadLetter: consumer.Halt}, ran.handle)
		r.settle()
		assert.Equal(t, []string{"a", "bad", "bad", "c"}, ran.list())
	})
}
