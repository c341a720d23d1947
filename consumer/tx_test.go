package consumer_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

type txFunc = func(context.Context, *fakeTx, *consumer.Message) error

// tx starts an instance whose handler inserts the key and then calls fn, if there is one.
func (r *rig) tx(db *fakeDB, cfg consumer.Config, fn txFunc) *instance {
	i := r.instance()
	return i.run(cfg, consumer.Tx(db.attach(i), func(ctx context.Context, tx *fakeTx, m *consumer.Message) error {
		if tx.insert(m.Key); fn == nil {
			return nil
		}
		return fn(ctx, tx, m)
	}))
}

func TestABatchSharesTransactionsAndWaitsForNothing(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db := r.database()
		r.tx(db, consumer.Config{Batch: 100}, nil)
		time.Sleep(time.Second)
		start := time.Now()
		r.broker.Publish(msg("alone", "x"))
		r.settle()
		assert.Equal(t, time.Millisecond, time.Since(start))

		r.publishLanes(1000, 20)
		r.settle()
		assert.Len(t, db.rows(), 1001)
		assert.Less(t, db.begun.Load(), int32(50))
	})
}

func TestOneBadMessageInABatchIsTheOnlyOneThatPays(t *testing.T) {
	for name, spoil := range map[string]txFunc{
		"error":   func(context.Context, *fakeTx, *consumer.Message) error { return errPassing },
		"panic":   func(context.Context, *fakeTx, *consumer.Message) error { panic("bug") },
		"spoiled": func(_ context.Context, tx *fakeTx, _ *consumer.Message) error { tx.spoiled = true; return nil },
	} {
		bubble(t, func(t *testing.T, r *rig) {
			db := r.database()
			var ran calls
			r.publishLanes(256, 4)
			r.tx(db, consumer.Config{Batch: 256, Retry: retry.Policy{Attempts: 3}}, func(ctx context.Context, tx *fakeTx, m *consumer.Message) error {
				if runs := ran.add(m.Key); m.Key == "101" {
					return spoil(ctx, tx, m)
				} else {
					assert.LessOrEqual(t, runs, 2, name)
					assert.Equal(t, 1, m.Attempt, name)
				}
				return nil
			})
			r.settle()
			assert.Len(t, db.rows(), 255, name)
			assert.NotContains(t, db.rows(), "101", name)
			require.Len(t, r.broker.Letters(), 1, name)
			assert.Equal(t, 3, r.broker.Letters()[0].Attempts, name)
		})
	}
}

func TestASetBasedBatchIsHalvedUntilTheBadMessageIsAlone(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db, i := r.database(), r.instance()
		r.publishLanes(256, 4)
		i.run(oneAttempt, consumer.TxBatch(db.attach(i), func(_ context.Context, tx *fakeTx, batch []*consumer.Message) error {
			for _, m := range batch {
				tx.insert(m.Key)
			}
			if slices.Contains(tx.rows, "101") {
				return retry.Permanent(errPassing)
			}
			return nil
		}))
		r.settle()
		assert.Len(t, db.rows(), 255)
		require.Len(t, r.broker.Letters(), 1)
		assert.Equal(t, "101", r.broker.Letters()[0].Message.Key)
		assert.Less(t, db.begun.Load(), int32(40))
	})
}

func TestDatabaseTroubleSpendsNoAttemptUnlessItIsTheMessagesOwn(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db := r.database()
		var ran calls
		r.broker.Publish(msg("unlucky", ""), msg("cursed", ""))
		r.tx(db, oneAttempt, func(_ context.Context, _ *fakeTx, m *consumer.Message) error {
			if ran.add(m.Key) <= 8 || m.Key == "cursed" {
				return errDeadlock
			}
			return nil
		})
		r.settle()
		assert.Equal(t, []string{"unlucky"}, db.rows())
		require.Len(t, r.broker.Letters(), 1)
		assert.Equal(t, "cursed", r.broker.Letters()[0].Message.Key)
	})
}

func TestADatabaseThatKeepsGoingDownMakesNoDeadLetter(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db := r.database()
		var crashes atomic.Int32
		var i *instance
		i = r.tx(db, oneAttempt, func(context.Context, *fakeTx, *consumer.Message) error {
			if crashes.Add(1) > 30 {
				return nil
			}
			i.link.Down.Store(true)
			time.AfterFunc(10*time.Second, func() { i.link.Down.Store(false) })
			return faulty.ErrDown
		})
		r.broker.Publish(msg("k", ""))
		r.settle()
		assert.Equal(t, []string{"k"}, db.rows())
		assert.Empty(t, r.broker.Letters())
	})
}

func TestARewoundStreamIsSortedOutWithoutTransactions(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db := r.database()
		r.publishLanes(1000, 10)
		r.tx(db, consumer.Config{}, nil)
		r.settle()
		before := db.begun.Load()
		r.broker.Rewind()
		r.settle()
		assert.Len(t, db.rows(), 1000)
		assert.Less(t, db.begun.Load()-before, int32(100))
	})
}

func TestASlowHandlerGetsMoreThanTheLeaseFromTheServer(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db := r.database()
		var ran calls
		r.broker.Publish(msg("a", "x"), msg("b", "x"))
		r.tx(db, oneAttempt, func(_ context.Context, tx *fakeTx, m *consumer.Message) error {
			ran.add(m.Key)
			if time.Sleep(40 * time.Second); tx.idleLimit < 40*time.Second {
				return faulty.ErrDown
			}
			return nil
		})
		r.settle()
		assert.Equal(t, []string{"a", "a", "b"}, ran.list())
		assert.Equal(t, []string{"a", "b"}, db.rows())
	})
}

func TestAFailureInATransactionLeavesItsReason(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.broker.Publish(msg("k", ""))
		r.tx(r.database(), consumer.Config{}, func(context.Context, *fakeTx, *consumer.Message) error {
			return retry.After(errPassing, time.Hour)
		})
		time.Sleep(time.Second)
		assert.Equal(t, store.StateReleased, r.record("k").State)
		assert.Contains(t, r.record("k").Reason, errPassing.Error())
	})
}

func TestTheShutdownDeadlineRollsATransactionBack(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db := r.database()
		r.publishLanes(20, 20)
		i := r.tx(db, oneAttempt, func(ctx context.Context, _ *fakeTx, _ *consumer.Message) error {
			<-ctx.Done()
			return ctx.Err()
		})
		time.Sleep(time.Second)
		require.NoError(t, i.stop())
		assert.Empty(t, db.rows())
		assert.Empty(t, r.broker.Letters())
		assert.Equal(t, 20, r.broker.Pending())
	})
}

func TestADatabaseThatReadsButCannotWriteMakesNoDeadLetter(t *testing.T) {
	for name, fn := range map[string]func(context.Context) error{
		"commits fail": func(context.Context) error { return nil },
		"queries hang": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		bubble(t, func(t *testing.T, r *rig) {
			db, cfg := r.database(), oneAttempt
			cfg.Health = new(consumer.Health)
			r.tx(db, cfg, func(ctx context.Context, _ *fakeTx, _ *consumer.Message) error {
				if db.full.Load() {
					return fn(ctx)
				}
				return nil
			})
			time.Sleep(time.Second)
			db.full.Store(true)
			r.publishLanes(3, 3)
			time.Sleep(5*time.Minute + 30*time.Second)
			assert.ErrorIs(t, cfg.Health.Err(), store.ErrFull, name)
			require.Empty(t, r.broker.Letters(), name)

			db.full.Store(false)
			r.settle()
			assert.Len(t, db.rows(), 3, name)
			assert.NoError(t, cfg.Health.Err(), name)
		})
	}
}

func TestAMessageThatFailsOnlyBesideOthersSpendsNoAttempt(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db := r.database()
		r.publishLanes(50, 5)
		r.tx(db, consumer.Config{Batch: 50}, func(_ context.Context, tx *fakeTx, _ *consumer.Message) error {
			if len(tx.rows) > 1 {
				return retry.Permanent(errPassing)
			}
			return nil
		})
		r.settle()
		assert.Len(t, db.rows(), 50)
		assert.Empty(t, r.broker.Letters())
	})
}

func TestShutdownCommitsThePartOfABatchThatHasRun(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db := r.database()
		var ran calls
		r.publishLanes(100, 1)
		r.publishLanes(100, 1)
		i := r.tx(db, consumer.Config{Batch: 200}, func(_ context.Context, _ *fakeTx, m *consumer.Message) error {
			ran.add(m.Key)
			time.Sleep(time.Second)
			return nil
		})
		time.Sleep(12500 * time.Millisecond)
		// The first batch takes whatever has arrived, so the commits fall at no fixed times.
		const startedInFiveSeconds = 6
		assert.LessOrEqual(t, len(ran.list())-len(db.rows()), startedInFiveSeconds, "slow work commits as it goes")
		require.NoError(t, i.stop())
		assert.Len(t, ran.list(), 13)
		assert.Equal(t, ran.list(), db.rows())
		assert.Equal(t, 200-13, r.broker.Pending())

		r.tx(db, consumer.Config{Batch: 200}, nil)
		r.settle()
		assert.Len(t, db.rows(), 100)
	})
}

func TestConsumersOfOneStoreShareItsLimitOfTransactions(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		first := r.instance()
		txs := r.database().attach(first)
		var open gauge
		handler := consumer.Tx(txs, func(context.Context, *fakeTx, *consumer.Message) error {
			open.add(1)
			defer open.add(-1)
			time.Sleep(time.Second)
			return nil
		})
		first.run(consumer.Config{}, handler)
		r.instance().run(consumer.Config{Name: "receipts"}, handler)
		time.Sleep(time.Second)
		r.publishLanes(20, 20)
		r.settle()
		assert.EqualValues(t, keys.TxOf(txs).MaxOpen(), open.peak.Load())
	})
}

func TestAStopDoesNotWaitForATransactionThatHasNoTurnYet(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db, i := r.database(), r.instance()
		db.maxOpen = 1
		txs := db.attach(i)
		waiting := i.run(consumer.Config{}, consumer.Tx(txs, func(context.Context, *fakeTx, *consumer.Message) error { return nil }))
		time.Sleep(time.Second)
		other, err := keys.TxOf(txs).Begin(t.Context(), store.Request{Key: "has the one turn"})
		require.NoError(t, err)
		defer other.Rollback(t.Context())
		r.publishLanes(1, 1)
		time.Sleep(time.Second)

		stopped := time.Now()
		require.NoError(t, waiting.stop())
		assert.Less(t, time.Since(stopped), time.Second)
		assert.Equal(t, 1, r.broker.Pending())
	})
}

func TestSharedTransactionsUseTheWholePoolOnlyWhenSlow(t *testing.T) {
	for handlerTime, want := range map[time.Duration]int64{time.Millisecond: 4, time.Second: 15} {
		bubble(t, func(t *testing.T, r *rig) {
			db := r.database()
			db.maxOpen = 15
			var open gauge
			r.publishLanes(120, 120)
			r.tx(db, consumer.Config{Batch: 2}, func(context.Context, *fakeTx, *consumer.Message) error {
				open.add(1)
				defer open.add(-1)
				time.Sleep(handlerTime)
				return nil
			})
			r.settle()
			assert.Equal(t, want, open.peak.Load())
		})
	}
}

func TestABurstIsSpreadOverTheSharedTransactions(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db := r.database()
		db.maxOpen = 15
		start := time.Now()
		r.publishLanes(100, 100)
		r.tx(db, consumer.Config{Batch: 256}, func(context.Context, *fakeTx, *consumer.Message) error {
			time.Sleep(10 * time.Millisecond)
			return nil
		})
		r.settle()
		assert.Less(t, time.Since(start), 500*time.Millisecond, "one transaction that ran nearly all of them would take a second")
	})
}

// serializationFailure is how PostgreSQL's drivers report a lost race.
type serializationFailure struct{ error }

func (serializationFailure) SQLState() string { return "40001" }

func TestContentionMakesNoLetterAndIsLoggedWhenItLasts(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig, db *fakeDB, start starter) {
		over := time.Now().Add(10 * time.Minute)
		r.publishLanes(5, 5)
		start(oneAttempt, func(context.Context, *consumer.Message) error {
			if time.Now().Before(over) {
				return serializationFailure{errPassing}
			}
			return nil
		})
		r.settle()
		assert.Len(t, db.rows(), 5)
		assert.Contains(t, r.log.String(), "nothing but deadlocks or serialization failures")
	})
}

func TestTheHalfOfABatchThatMeetsContentionStaysAheadOfTheOther(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db, i := r.database(), r.instance()
		require.NoError(t, consumer.Pause(t.Context(), i.store, "billing", "until a whole batch is waiting"))
		r.publishLanes(4, 1)
		failures := []error{errPassing, serializationFailure{errPassing}}
		i.run(consumer.Config{}, consumer.TxBatch(db.attach(i), func(_ context.Context, tx *fakeTx, batch []*consumer.Message) (err error) {
			for _, m := range batch {
				tx.insert(m.Key)
			}
			if len(failures) > 0 {
				err, failures = failures[0], failures[1:]
			}
			return err
		}))
		time.Sleep(time.Second)
		require.NoError(t, consumer.Resume(t.Context(), i.store, "billing"))
		r.settle()
		assert.Equal(t, []string{"0", "1", "2", "3"}, db.rows())
	})
}
