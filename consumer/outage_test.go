package consumer_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

var oneAttempt = consumer.Config{Retry: retry.Policy{Attempts: 1}}

func TestAnOutageSpendsNoAttemptAndIsLoggedAtABoundedRate(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ran calls
		i := r.instance()
		i.run(oneAttempt, consumer.Lease(i.store, func(_ context.Context, m *consumer.Message) error {
			if ran.add(m.Key) == 1 && m.Key == "first" {
				// The handler shares the store's database, and is the first to find it gone.
				i.link.Down.Store(true)
				return errPassing
			}
			return nil
		}))
		r.broker.Publish(msg("first", ""))
		synctest.Wait()
		for n := range 20 {
			r.broker.Publish(msg(fmt.Sprint(n), ""))
		}
		time.Sleep(time.Minute)
		assert.Equal(t, 21, r.broker.Pending())
		i.link.Down.Store(false)
		r.settle()

		assert.Len(t, ran.list(), 22)
		assert.Empty(t, r.broker.Letters())
		assert.InDelta(t, 6, strings.Count(r.log.String(), "paused by an outage"), 1)
		assert.Equal(t, 1, strings.Count(r.log.String(), "the outage is over"))
	})
}

func TestAFailedCommitIsRetriedWithoutRunningTheHandlerAgain(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ran calls
		i := r.instance()
		i.run(oneAttempt, consumer.Lease(i.store, func(_ context.Context, m *consumer.Message) error {
			ran.add(m.Key)
			i.link.OnSwap(func(context.Context, []store.Write, faulty.Swap) ([]store.Swapped, error) {
				i.link.OnSwap(nil)
				return nil, faulty.ErrDown
			})
			return nil
		}))
		r.broker.Publish(msg("a", "x"), msg("b", "x"))
		r.settle()
		assert.Equal(t, []string{"a", "b"}, ran.list())
		assert.Empty(t, r.broker.Letters())
	})
}

func TestWhatRetryingCannotMendEndsRun(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		i := r.lease(consumer.Config{}, new(calls).handle)
		i.link.OnSwap(func(context.Context, []store.Write, faulty.Swap) ([]store.Swapped, error) {
			return nil, fmt.Errorf("%w: the table was dropped", store.ErrUnusable)
		})
		r.broker.Publish(msg("k", ""))
		<-i.ended
		assert.ErrorContains(t, i.stop(), "the table was dropped")
		assert.Equal(t, 1, r.broker.Pending())
	})
}

func TestADuplicateWaitsForTheHolderAndRunsIfThatFails(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.broker.Publish(msg("k", ""))
		r.lease(consumer.Config{}, func(context.Context, *consumer.Message) error {
			time.Sleep(50 * time.Second)
			return retry.After(errPassing, time.Hour)
		})
		var ran calls
		r.lease(oneAttempt, ran.handle)
		time.Sleep(49 * time.Second)
		assert.Equal(t, 1, r.broker.Pending())
		assert.Empty(t, ran.list())
		r.settle()
		assert.Equal(t, []string{"k"}, ran.list())
		assert.Empty(t, r.broker.Letters())
	})
}

func TestACutOffHolderCannotDecideForItsSuccessor(t *testing.T) {
	for _, outcome := range []error{nil, errPassing, retry.Permanent(errPassing)} {
		bubble(t, func(t *testing.T, r *rig) {
			wake, finish, start := make(chan struct{}), make(chan struct{}), time.Now()
			var staleRuns atomic.Int32
			r.broker.Publish(msg("k", "x"), msg("next", "x"))
			a := r.lease(oneAttempt, func(ctx context.Context, m *consumer.Message) error {
				if m.Key == "next" {
					return nil
				}
				staleRuns.Add(1)
				<-wake
				assert.ErrorIs(t, context.Cause(ctx), store.ErrLeaseLost)
				return outcome
			})
			a.link.Down.Store(true)
			r.lease(consumer.Config{Timeout: time.Hour}, func(_ context.Context, m *consumer.Message) error {
				if m.Key == "k" {
					assert.True(t, m.Reclaimed)
					assert.InDelta(t, store.DefaultLease, time.Since(start), float64(time.Second), "soon after the lease")
					<-finish
				}
				return nil
			})
			time.Sleep(2 * store.DefaultLease)
			a.link.Down.Store(false)
			close(wake)
			time.Sleep(2 * store.DefaultLease)
			assert.Equal(t, store.StateClaimed, r.record("k").State)
			assert.NotEqual(t, store.StateClaimed, r.record("next").State, "claims are for heads")
			assert.Equal(t, 2, r.broker.Pending())

			close(finish)
			r.settle()
			assert.EqualValues(t, 1, staleRuns.Load())
			assert.Empty(t, r.broker.Letters())
		})
	}
}

func TestAMessageThatKillsTheProcessIsTheOnlyDeadLetter(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var finished calls
		r.broker.Publish(msg("a", ""), msg("poison", ""), msg("b", ""), msg("c", ""))
		deaths := 0
		for r.broker.Pending() > 0 {
			require.Less(t, deaths, 10)
			i := r.instance()
			i.run(consumer.Config{}, consumer.Lease(i.store, func(ctx context.Context, m *consumer.Message) error {
				if m.Key == "poison" {
					time.Sleep(time.Second)
					deaths++
					return i.store.Close() // No more is heard of this instance's claims.
				}
				time.Sleep(2 * time.Second)
				if ctx.Err() == nil {
					finished.add(m.Key)
				}
				return ctx.Err()
			}))
			time.Sleep(2 * store.DefaultLease)
			_ = i.stop() // It fails if it died.
		}
		assert.Equal(t, 5, deaths)
		assert.ElementsMatch(t, []string{"a", "b", "c"}, finished.list())
		letters := r.broker.Letters()
		require.Len(t, letters, 1)
		assert.Equal(t, consumer.ReasonCrashLoop, letters[0].Reason)
		assert.Equal(t, "poison", letters[0].Message.Key)
	})
}

func TestStoreErrorsAtOtherTimesDoNotExcuseAFailure(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		i := r.instance()
		i.run(consumer.Config{}, consumer.Lease(i.store, func(ctx context.Context, _ *consumer.Message) error {
			i.link.Down.Store(true)
			time.Sleep(11 * time.Second)
			i.link.Down.Store(false)
			<-ctx.Done()
			return ctx.Err()
		}))
		r.broker.Publish(msg("k", ""))
		r.settle()
		assert.Len(t, r.broker.Letters(), 1)
	})
}

func TestAnOutageThatNothingWaitsForIsOver(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		cfg := oneAttempt
		cfg.Health = new(consumer.Health)
		var ran calls
		r.broker.OnPut = func(context.Context, *consumer.Letter) error { return errPassing }
		r.broker.Publish(msg("k", ""))
		r.lease(cfg, func(_ context.Context, m *consumer.Message) error {
			if ran.add(m.Key) == 1 {
				return errPassing
			}
			return nil
		})
		time.Sleep(5 * time.Minute)
		assert.ErrorContains(t, cfg.Health.Err(), "dead letters")
		r.broker.Rebalance()
		r.settle()
		time.Sleep(time.Minute)
		assert.NoError(t, cfg.Health.Err())
	})
}

func TestASuspectThatFailsWithoutKillingTheProcessIsCleared(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.broker.Publish(msg("k", ""))
		for range 2 {
			dying := r.instance()
			_ = dying.run(consumer.Config{}, consumer.Lease(dying.store, func(context.Context, *consumer.Message) error {
				return dying.store.Close()
			})).stop()
			time.Sleep(store.DefaultLease)
		}
		require.EqualValues(t, 1, r.record("k").Abandoned)
		r.lease(consumer.Config{}, func(context.Context, *consumer.Message) error { return retry.Snooze(time.Hour) })
		assert.EqualValues(t, 1, r.record("k").Abandoned, "it was two while it ran")
	})
}
