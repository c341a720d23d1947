package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

func TestARebalanceCancelsNoHandlerWithinItsTimeout(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig, db *fakeDB, start starter) {
		var ran calls
		r.broker.Publish(msg("k", ""))
		start(consumer.Config{}, func(ctx context.Context, m *consumer.Message) error {
			ran.add(m.Key)
			time.Sleep(40 * time.Second)
			return ctx.Err()
		})
		time.Sleep(time.Second)
		r.broker.Rebalance()
		r.settle()
		assert.Equal(t, []string{"k"}, ran.list())
		assert.Equal(t, []string{"k"}, db.rows())
	})
}

func TestAHandlerCanAlwaysTellThatAnEarlierRunStarted(t *testing.T) {
	for name, first := range map[string]func(context.Context) error{
		"cancelled": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		"failed":    func(context.Context) error { return errPassing },
		"snoozed":   func(context.Context) error { return retry.Snooze(time.Hour) },
	} {
		bubble(t, func(t *testing.T, r *rig) {
			r.broker.Publish(msg("started", ""))
			i := r.lease(consumer.Config{Concurrency: 1}, func(ctx context.Context, _ *consumer.Message) error { return first(ctx) })
			if name == "cancelled" {
				r.broker.Publish(msg("only claimed", ""))
				synctest.Wait()
			}
			require.NoError(t, i.stop())

			// A claim that is given back in between doesn't hide it.
			between := r.instance().store
			answer, err := between.Claim(t.Context(), store.Request{Scope: store.Scope{Name: "billing", Topic: "messages"}, Key: "started"})
			require.NoError(t, err)
			require.NoError(t, between.Release(t.Context(), answer.Claim, keys.NotStarted))

			r.lease(consumer.Config{}, func(_ context.Context, m *consumer.Message) error {
				assert.Equal(t, 1, m.Attempt, name)
				assert.Equal(t, m.Key == "started", m.Reclaimed, "%s: %s", name, m.Key)
				return nil
			})
			r.settle()
		})
	}
}

func TestAMessageThatKillsTheProcessInATransactionIsTheOnlyDeadLetter(t *testing.T) {
	for _, mode := range modes[1:4] {
		inMode(t, mode, func(t *testing.T, r *rig, db *fakeDB, start starter) {
			r.publishLanes(20, 10)
			r.broker.Publish(msg("poison", "x"), msg("behind", "x"))
			deaths := 0
			for r.broker.Pending() > 0 {
				require.Less(t, deaths, 10, mode)
				started := make(chan *instance, 1)
				i := start(consumer.Config{}, func(_ context.Context, m *consumer.Message) error {
					if time.Sleep(time.Millisecond); m.Key != "poison" {
						return nil
					}
					select {
					case i := <-started:
						deaths++
						return errors.Join(errPassing, i.store.Close()) // No more is heard of this instance.
					default:
						return errPassing
					}
				})
				started <- i
				time.Sleep(2 * store.DefaultLease)
				_ = i.stop() // It fails if it died.
			}
			assert.Equal(t, 6, deaths, mode)
			assert.Len(t, db.rows(), 21, mode)
			require.Equal(t, []string{"poison"}, r.letterKeys(), mode)
			assert.Equal(t, consumer.ReasonCrashLoop, r.broker.Letters()[0].Reason)

			// After a clean stop, transactions take no claims.
			for range 2 {
				require.NoError(t, start(consumer.Config{}, new(calls).handle).stop())
			}
			i := start(consumer.Config{}, new(calls).handle)
			i.link.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
				assert.NotEqual(t, store.Scope{Name: "billing", Topic: "messages"}.ID("later"), writes[0].ID)
				return next(ctx, writes)
			})
			r.broker.Publish(msg("later", ""))
			r.settle()
		})
	}
}

// A listSource delivers its messages as they are, in one partition for each.
type listSource struct {
	consumer.Feed
	partitions [][]consumer.Message
	acked      atomic.Int32
}

func (s *listSource) Open(context.Context, consumer.Subscription) (consumer.Feed, error) {
	return s, nil
}

func (s *listSource) Ack() { s.acked.Add(1) }

func (s *listSource) Run(ctx context.Context, in consumer.Intake) error {
	for _, messages := range s.partitions {
		p := in.Assign()
		defer p.Drain()
		for _, m := range messages {
			p.Deliver(m, s)
		}
		time.Sleep(time.Second)
	}
	return nil
}

func TestASourceThatCannotTellItsMessagesApartIsAnError(t *testing.T) {
	at := func(p consumer.Position, body string) consumer.Message {
		return consumer.Message{Position: p, Body: []byte(body)}
	}
	queue, offset := consumer.Position{Stream: "q"}, consumer.Position{Stream: "q", Offset: 7, Time: time.Unix(9, 0)}
	id := func(n int) consumer.Position {
		return consumer.Position{Stream: "q", ID: fmt.Sprint(n), Time: time.Unix(int64(rand.IntN(1e6)), 0)}
	}
	for name, c := range map[string]struct {
		partitions [][]consumer.Message
		failure    string
		most       int32
	}{
		"no position":       {[][]consumer.Message{{at(consumer.Position{}, "a")}}, "no Position", 0},
		"a stream alone":    {[][]consumer.Message{{at(queue, "a"), at(queue, "a")}}, "can't be told apart", 1},
		"one offset":        {[][]consumer.Message{{at(offset, "a"), at(offset, "b")}}, "can't be told apart", 1},
		"one offset, apart": {[][]consumer.Message{{at(offset, "a")}, {at(offset, "b")}, {at(offset, "c")}}, "can't be told apart", 2},
		"IDs":               {[][]consumer.Message{{at(id(1), "a"), at(id(2), "a"), at(id(1), "a")}}, "", 3},
	} {
		bubble(t, func(t *testing.T, r *rig) {
			feed, err := r.broker.Open(t.Context(), consumer.Subscription{})
			require.NoError(t, err)
			var ran calls
			source := &listSource{Feed: feed, partitions: c.partitions}
			err = consumer.Run(t.Context(), consumer.Config{Name: "billing"}, source, consumer.Lease(r.instance().store, ran.handle))
			if c.failure == "" {
				require.NoError(t, err, name)
				assert.Len(t, ran.list(), 2, name)
				assert.Equal(t, c.most, source.acked.Load(), name)
				return
			}
			assert.ErrorContains(t, err, c.failure, name)
			assert.LessOrEqual(t, source.acked.Load(), c.most, name)
			assert.Len(t, ran.list(), int(source.acked.Load())-len(r.broker.Letters()), "%s: each that is acknowledged ran or is a letter", name)
		})
	}
}

func TestATombstoneStaysBetweenItsEntitysRecords(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		record := func(key, body string) consumer.Message {
			m := msg(key, "row 1")
			if m.Body = nil; body != "" {
				m.Body = []byte(body)
			}
			return m
		}
		var ran calls
		r.broker.Publish(record("5s", `{"account":"a"}`), record("4s", `{"account":"b"}`), record("3s", ""),
			record("2s", `{"account":"c"}`), record("1s", `{"account":"d"}`))
		r.lease(consumer.Config{OrderBy: consumer.Field("account")}, func(ctx context.Context, m *consumer.Message) error {
			takes, _ := time.ParseDuration(m.Key)
			time.Sleep(takes)
			return ran.handle(ctx, m)
		})
		r.settle()
		require.Len(t, ran.list(), 5)
		assert.ElementsMatch(t, []string{"5s", "4s"}, ran.list()[:2])
		assert.Equal(t, "3s", ran.list()[2])
	})
}
