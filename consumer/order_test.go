package consumer_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/retry"
)

// dice is a seeded source of chance for concurrent handlers.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

func (d *dice) roll(sides int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.IntN(sides)
}

// misbehave takes a while and fails now and then. Every 17th key fails for good.
func (d *dice) misbehave(m *consumer.Message) error {
	time.Sleep(time.Duration(d.roll(5)) * time.Millisecond)
	switch n, _ := strconv.Atoi(m.Key); {
	case n%17 == 0:
		return retry.Permanent(errPassing)
	case d.roll(12) == 0:
		return errPassing
	case d.roll(15) == 0:
		return serializationFailure{errPassing}
	case d.roll(30) == 0:
		return errDeadlock
	}
	return nil
}

// startIn starts an instance in one of the modes, whose effect is a row in db.
func (r *rig) startIn(mode int, db *fakeDB, d *dice) *instance {
	cfg := consumer.Config{Concurrency: 1 + d.roll(8), MaxInFlight: 4 << d.roll(6), Retry: retry.Policy{Attempts: retry.Unlimited}}
	i := r.instance()
	txs := db.attach(i)
	if mode == 0 {
		return i.run(cfg, consumer.Lease(txs, func(ctx context.Context, m *consumer.Message) error {
			if err := d.misbehave(m); err != nil {
				return err
			}
			db.mu.Lock()
			defer db.mu.Unlock()
			db.ledger = append(db.ledger, m.Key)
			return nil
		}))
	}
	each := func(_ context.Context, tx *fakeTx, m *consumer.Message) error {
		tx.insert(m.Key)
		return d.misbehave(m)
	}
	if cfg.Batch = 1 << d.roll(6); mode == 1 {
		return i.run(cfg, consumer.Tx(txs, each))
	}
	return i.run(cfg, consumer.TxBatch(txs, func(ctx context.Context, tx *fakeTx, batch []*consumer.Message) error {
		for _, m := range batch {
			if err := each(ctx, tx, m); err != nil {
				return err
			}
		}
		return nil
	}))
}

// Two instances in any two modes get every message, through failures, lost commit
// replies, rebalances and restarts.
func TestEachKeyRunsOnceAndInItsLanesOrder(t *testing.T) {
	const keys, lanes = 120, 7
	for seed := range uint64(36) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			bubble(t, func(t *testing.T, r *rig) {
				d, db := &dice{random: rand.New(rand.NewPCG(seed, 0))}, r.database()
				db.onCommit = func(commit func()) error {
					if d.roll(20) > 0 {
						commit()
						if d.roll(20) > 0 {
							return nil
						}
					}
					return faulty.ErrDown
				}
				publish := func(n int) {
					m := msg(strconv.Itoa(n), strconv.Itoa(n%lanes))
					m.Position.Partition = n % lanes % 3
					r.broker.Publish(m)
				}
				for n := range keys {
					if publish(n); d.roll(4) == 0 {
						publish(d.roll(n + 1))
					}
				}
				r.startIn(int(seed%3), db, d)
				for range 4 {
					second := r.startIn(int(seed/3%3), db, d)
					time.Sleep(time.Duration(d.roll(200)) * time.Millisecond)
					r.broker.Rebalance()
					time.Sleep(time.Duration(d.roll(200)) * time.Millisecond)
					require.NoError(t, second.stop())
				}
				r.settle()

				want, got, lettered := map[int][]int{}, map[int][]int{}, map[string]bool{}
				for _, letter := range r.broker.Letters() {
					lettered[letter.Message.Key] = true
				}
				for n := range keys {
					assert.Equal(t, n%17 == 0, lettered[strconv.Itoa(n)], "key %d", n)
					if n%17 != 0 {
						want[n%lanes] = append(want[n%lanes], n)
					}
				}
				for _, row := range db.rows() {
					n, _ := strconv.Atoi(row)
					got[n%lanes] = append(got[n%lanes], n)
				}
				assert.Equal(t, want, got)
			})
		})
	}
}

func TestOrderByFallsBackToTheBrokersOrder(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var running gauge
		r.publishLanes(10, 1)
		r.lease(consumer.Config{OrderBy: consumer.Field("absent")}, func(context.Context, *consumer.Message) error {
			running.add(1)
			defer running.add(-1)
			time.Sleep(time.Second)
			return nil
		})
		r.settle()
		assert.EqualValues(t, 1, running.peak.Load())
	})
}
