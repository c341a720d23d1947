package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

var (
	errDown    = errors.New("the broker is down")
	errRefused = retry.Permanent(errors.New("too large \x00\xff"))
)

func TestABacklogOfSeveralWindowsKeepsItsOrderThroughFailures(t *testing.T) {
	on(t, eachRelay, func(t *testing.T, in *instance) {
		added := numbered(13_000, 1000)
		in.commit(added...)
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(1, 2))
		b := new(broker).answerWith(func(context.Context, *outbox.Event) error {
			mu.Lock()
			defer mu.Unlock()
			if random.IntN(50) == 0 {
				return errDown
			}
			return nil
		})
		in.relay(b)
		in.awaitBacklog(0)
		assert.Equal(t, byKey(added), byKey(b.events()))
	})
}

func TestLargeEventsAreReadAFewAtATime(t *testing.T) {
	on(t, []string{"sqlite", "postgres"}, func(t *testing.T, in *instance) {
		added := numbered(24, 24)
		for i := range added {
			added[i].Body = make([]byte, 900_000)
			in.commit(added[i])
		}
		b := &stalled{out: make(chan int, len(added))}
		stop := relay(t, in.Table, b)
		for out := 0; out < 15; {
			out += <-b.out
		}
		stop()
		assert.Empty(t, b.out, "the window is full at 12 MiB")

		in.relay(&b.broker)
		in.awaitBacklog(0)
		assert.Len(t, b.events(), len(added))
	})
}

// A stalled broker says how many events it is given, and never answers.
type stalled struct {
	broker
	out chan int
}

func (s *stalled) Open(context.Context) (outbox.Connection, error) { return s, nil }

func (s *stalled) Publish(ctx context.Context, events []outbox.Event, _ func(int, error)) error {
	s.out <- len(events)
	<-ctx.Done()
	return ctx.Err()
}

func TestARefusedEventHoldsUpItsOwnKeyUntilAnOperatorActs(t *testing.T) {
	on(t, eachRelay, func(t *testing.T, in *instance) {
		ctx, operator := t.Context(), in.another()
		in.commit(events("a1", "a2", "a3", "b1", "b2", "c1")...)
		b := new(broker).failing(errRefused, "a2", "b1")
		stop := in.relay(b)
		in.awaitFailed(2)
		in.commit(events("a4", "b3", "c2")...)
		b.requireSent(t, "a1", "c1", "c2")

		// The next relay knows of it too.
		stop()
		b.answerWith(nil)
		in.relay(b)
		in.commit(events("a5", "c3")...)
		b.requireSent(t, "a1", "c1", "c2", "c3")
		in.awaitBacklog(7)
		status, failed := operator.status(), operator.failed()
		assert.Equal(t, 2, status.Refused)
		assert.Positive(t, status.Oldest)
		assert.NotEmpty(t, status.Relay)
		a2, b1 := failed[0], failed[1]
		found, err := operator.Find(ctx, a2.ID)
		require.NoError(t, err)
		assert.Equal(t, outbox.Entry{
			ID: a2.ID, Age: found.Age, Reason: "too large \uFFFD\uFFFD", Refused: true,
			Event: outbox.Event{Topic: "orders", RecordKey: "a", Body: []byte("a2"), Key: a2.Key, Headers: a2.Headers},
		}, *found)

		n, err := operator.Discard(ctx, b1.ID, b1.ID+1) // The second only waits.
		require.NoError(t, err)
		assert.Equal(t, 1, n)
		b.requireSent(t, "a1", "b2", "b3", "c1", "c2", "c3")
		_, err = operator.Find(ctx, b1.ID)
		assert.ErrorIs(t, err, outbox.ErrNotFound)

		n, err = operator.Retry(ctx, a2.ID)
		require.NoError(t, err)
		assert.Equal(t, 1, n)
		in.commit(event("a6"))
		in.awaitBacklog(0)
		b.requireSent(t, "a1", "a2", "a3", "a4", "a5", "a6", "b2", "b3", "c1", "c2", "c3")
	})
}

func TestAHeldKeyLongerThanTheWindowStopsNoOther(t *testing.T) {
	on(t, []string{"sqlite", "postgres"}, func(t *testing.T, in *instance) {
		in.commit(append(numbered(13_000, 1), event("b1"))...)
		b := new(broker).failing(errRefused, "k0:0")
		in.relay(b)
		b.requireSent(t, "b1")
	})
}

func TestOneInstanceRelaysAndAnotherTakesOver(t *testing.T) {
	on(t, eachRelay, func(t *testing.T, in *instance) {
		first, second, standby := &broker{}, &broker{}, in.another()
		stop := in.relay(first)
		in.commit(event("a1"))
		first.await(t, 1)
		standby.relay(second)
		standby.commit(events("a2", "b1")...)
		first.requireSent(t, "a1", "a2", "b1")

		stop()
		in.commit(event("a3"))
		second.requireSent(t, "a3")
	})
}

func TestAnOutageIsWaitedOut(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		in, added := onSQLite(t), numbered(12, 4)
		in.commit(added...)
		b := new(broker).answerWith(func(context.Context, *outbox.Event) error { return errDown })
		in.relay(b)
		time.Sleep(2 * time.Minute)
		assert.ErrorIs(t, in.Health(), errDown)
		assert.Empty(t, in.failed())

		b.answerWith(nil)
		time.Sleep(2 * time.Second)
		assert.Equal(t, byKey(added), byKey(b.events()))
		assert.NoError(t, in.Health())
	})
}

func TestABrokerThatNeverAnswersShowsInHealth(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		in := onSQLite(t)
		in.commit(event("a1"))
		in.relay(new(broker).answerWith(func(ctx context.Context, _ *outbox.Event) error {
			<-ctx.Done()
			return context.Cause(ctx)
		}))
		time.Sleep(20 * time.Second)
		assert.ErrorContains(t, in.Health(), "no acknowledgement in 15s")
	})
}

func TestAnEventThatKeepsFailingIsSetAsideAndTriedAgain(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		in := onSQLite(t)
		in.commit(events("a1", "a2", "b1")...)
		b := new(broker).failing(errDown, "a1")
		stop := in.relay(b)
		time.Sleep(time.Minute)
		failed := in.failed()
		require.Len(t, failed, 1)
		assert.Equal(t, errDown.Error(), failed[0].Reason)
		assert.False(t, failed[0].Refused)
		assert.Zero(t, in.status().Refused)

		stop()
		in.relay(b.answerWith(nil))
		in.awaitBacklog(0)
		b.requireSent(t, "a1", "a2", "b1")
	})
}

func TestAFewFailingKeysThatFillTheWindowStopNoOther(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		in := onSQLite(t)
		in.commit(append(numbered(8300, 5), event("b1"))...)
		b := new(broker).failing(errDown, "k0:0", "k1:0", "k2:0", "k3:0", "k4:0")
		in.relay(b)
		b.requireSent(t, "b1")
	})
}

func TestAFailingTopicThatFillsTheWindowStopsNoOther(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		in := onSQLite(t)
		in.commit(numbered(8300, 100)...)
		in.commit(outbox.Event{Topic: "other", RecordKey: "b", Body: []byte("b1")})
		b := new(broker).answerWith(func(_ context.Context, e *outbox.Event) error {
			if e.Topic == "orders" {
				return errors.New("the stream is full")
			}
			return nil
		})
		in.relay(b)
		time.Sleep(20 * time.Second)
		assert.Equal(t, map[string][]string{"b": {"b1"}}, byKey(b.events()))
		assert.NotEmpty(t, in.failed())
		assert.Zero(t, in.status().Refused)
	})
}

func TestAFormerRelaysLateHoldIsResumed(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		in, b := onSQLite(t), &broker{}
		in.relay(b)
		time.Sleep(10 * time.Second)
		tx := in.begin()
		require.NoError(t, errors.Join(tx.add(events("a1", "a2")...),
			tx.exec("update semel_outbox set held_by = 'relay', reason = 'late' where id = 1"), tx.commit()))
		b.requireSent(t, "a1", "a2")
	})
}

func TestATopicIsRefusedOnlyIfItStaysMissing(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		in := onSQLite(t)
		b := new(broker).failing(outbox.ErrNoTopic, "a1")
		in.relay(b)
		in.commit(event("a1"))
		time.Sleep(8 * time.Second)
		b.failing(outbox.ErrNoTopic, "a2", "b1")
		b.requireSent(t, "a1")

		in.commit(event("a2"))
		assert.True(t, in.awaitFailed(1)[0].Refused)
		in.commit(event("b1"))
		time.Sleep(time.Second)
		assert.Equal(t, 2, in.status().Refused, "the topic is known to be missing")
	})
}

func TestTheRelayRefusesWhatWasAddedBeforeItsRulesWereKnown(t *testing.T) {
	t.Parallel()
	in := onSQLite(t)
	in.commit(events("a1", "b1")...)
	b := &broker{check: func(e *outbox.Event) error {
		if e.RecordKey == "a" {
			return errors.New("not here")
		}
		return nil
	}}
	in.relay(b)
	assert.Equal(t, "not here", in.awaitFailed(1)[0].Reason)
	b.requireSent(t, "b1")
}

func TestAStoppingRelayDeletesWhatItHasSent(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		in := onSQLite(t)
		in.commit(events("a1", "a2")...)
		b := new(broker).answerWith(func(context.Context, *outbox.Event) error { time.Sleep(time.Second); return nil })
		stop := in.relay(b)
		time.Sleep(time.Second / 2)
		stop()
		b.requireSent(t, "a1")
		assert.Equal(t, outbox.Status{Backlog: 1}, in.status())
	})
}

func TestRunEndsOnWhatNoRetryMends(t *testing.T) {
	on(t, []string{"sqlite", "postgres"}, func(t *testing.T, in *instance) {
		in.commit(event("a1"))
		closed := fmt.Errorf("%w: closed for good", store.ErrUnusable)
		assert.ErrorIs(t, in.Run(t.Context(), new(broker).failing(closed, "a1")), closed)

		var ran atomic.Bool
		stop := in.relay(new(broker).answerWith(func(context.Context, *outbox.Event) error { ran.Store(true); return nil }))
		eventually(t, "the relay runs", ran.Load)
		assert.ErrorContains(t, in.Run(t.Context(), &broker{}), "already running")
		stop()

		tx := in.begin()
		require.NoError(t, errors.Join(tx.exec("drop table semel_outbox"), tx.commit()))
		assert.ErrorIs(t, in.Run(t.Context(), &broker{}), store.ErrUnusable)
	})
}
