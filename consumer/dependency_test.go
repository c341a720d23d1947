package consumer_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

var modes = []string{"lease", "tx", "shared tx", "set-based tx", "lease and tx"}

// inEachMode runs a test with a way to start an instance that calls fn, and then adds the
// key to the rows of db.
func inEachMode(t *testing.T, test func(t *testing.T, r *rig, db *fakeDB, start starter)) {
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) { inMode(t, mode, test) })
	}
}

type starter func(cfg consumer.Config, fn func(context.Context, *consumer.Message) error) *instance

func inMode(t *testing.T, mode string, test func(*testing.T, *rig, *fakeDB, starter)) {
	bubble(t, func(t *testing.T, r *rig) {
		db := r.database()
		db.maxOpen = 15
		test(t, r, db, func(cfg consumer.Config, fn func(context.Context, *consumer.Message) error) *instance {
			i := r.instance()
			if mode == "shared tx" {
				cfg.Batch = 64
			}
			return i.run(cfg, handlerIn(mode, db, db.attach(i), fn))
		})
	})
}

func handlerIn(mode string, db *fakeDB, txs *store.TxStore[*fakeTx], fn func(context.Context, *consumer.Message) error) consumer.Handler {
	each := func(ctx context.Context, tx *fakeTx, m *consumer.Message) error {
		tx.insert(m.Key)
		return fn(ctx, m)
	}
	switch mode {
	case "lease":
		return consumer.Lease(txs, func(ctx context.Context, m *consumer.Message) error {
			err := fn(ctx, m)
			db.mu.Lock()
			defer db.mu.Unlock()
			if err == nil {
				db.ledger = append(db.ledger, m.Key)
			}
			return err
		})
	case "lease and tx":
		return consumer.LeaseTx(txs,
			func(ctx context.Context, m *consumer.Message) (string, error) { return m.Key, fn(ctx, m) },
			func(_ context.Context, tx *fakeTx, _ *consumer.Message, key string) error { tx.insert(key); return nil })
	case "set-based tx":
		return consumer.TxBatch(txs, func(ctx context.Context, tx *fakeTx, batch []*consumer.Message) (err error) {
			for i := 0; i < len(batch) && err == nil; i++ {
				err = each(ctx, tx, batch[i])
			}
			return err
		})
	}
	return consumer.Tx(txs, each)
}

// assertInOrder checks rows whose keys are numbers, in lanes by their remainder.
func assertInOrder(t *testing.T, rows []string, lanes int) {
	t.Helper()
	last := map[int]int{}
	for _, row := range rows {
		n, _ := strconv.Atoi(row)
		if before, seen := last[n%lanes]; seen {
			require.Greater(t, n, before)
		}
		last[n%lanes] = n
	}
}

func (r *rig) letterKeys() (keys []string) {
	for _, letter := range r.broker.Letters() {
		keys = append(keys, letter.Message.Key)
	}
	return keys
}

type outageCount struct {
	observe.Nop
	open atomic.Int64
}

func (c *outageCount) Observe(e observe.Event) {
	if e.Kind == observe.Paused {
		c.open.Add(int64(e.Count))
	}
}

func TestAThreeMinuteOutageMakesNoLetterAndFewCalls(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig, db *fakeDB, start starter) {
		const messages, lanes, bad = 10_000, 2_000, "4321"
		var failedCalls atomic.Int64
		var outages outageCount
		back, health := time.Now().Add(3*time.Minute), new(consumer.Health)
		r.publishLanes(messages, lanes)
		start(consumer.Config{Health: health, Observer: &outages}, func(_ context.Context, m *consumer.Message) error {
			if time.Sleep(time.Millisecond); time.Now().Before(back) {
				failedCalls.Add(1)
				return errPassing
			}
			if m.Key == bad {
				return errPassing
			}
			return nil
		})
		time.Sleep(time.Until(back) - time.Second)
		assert.ErrorContains(t, health.Err(), errPassing.Error())
		assert.EqualValues(t, 1, outages.open.Load())
		assert.Contains(t, r.log.String(), "paused by an outage")

		time.Sleep(time.Second)
		for len(db.rows()) < messages-messages/lanes && time.Since(back) < time.Hour {
			time.Sleep(100 * time.Millisecond)
		}
		t.Logf("%d calls to the dead dependency, and all healthy lanes done %v after its return", failedCalls.Load(), time.Since(back))
		assert.Less(t, failedCalls.Load(), int64(200))
		assert.Less(t, time.Since(back), 35*time.Second)
		assert.NoError(t, health.Err())
		assert.Zero(t, outages.open.Load())

		r.settle()
		assert.Equal(t, []string{bad}, r.letterKeys())
		assert.Len(t, db.rows(), messages-1)
		assertInOrder(t, db.rows(), lanes)
	})
}

func failIfBad(_ context.Context, m *consumer.Message) error {
	if time.Sleep(time.Millisecond); strings.HasPrefix(m.Key, "bad") {
		return errPassing
	}
	return nil
}

func (r *rig) publishBad(n int) {
	for i := range n {
		r.broker.Publish(msg(fmt.Sprint("bad", i), fmt.Sprint("bad", i)))
	}
}

func TestBadMessagesOnAQuietTopicLeaveOnceAnotherHasSucceeded(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig, _ *fakeDB, start starter) {
		r.publishBad(3)
		start(consumer.Config{}, failIfBad)
		time.Sleep(time.Hour)
		assert.Empty(t, r.broker.Letters())

		r.broker.Publish(msg("good", ""))
		r.settle()
		assert.ElementsMatch(t, []string{"bad0", "bad1", "bad2"}, r.letterKeys())
	})
}

func TestALongRunOfBadMessagesIsGotPast(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig, db *fakeDB, start starter) {
		healthy := 100 // They must outnumber what runs at once, or none starts after the last failure.
		if mode := path.Base(t.Name()); mode == "shared_tx" || mode == "set-based_tx" {
			healthy = 400
		}
		r.publishBad(1000)
		r.publishLanes(healthy, healthy)
		start(consumer.Config{}, failIfBad)
		began := time.Now()
		r.settle()
		t.Log("it took", time.Since(began))
		assert.Len(t, r.broker.Letters(), 1000)
		assert.Len(t, db.rows(), healthy)
	})
}

func TestAnOperatorCanLetEveryLanesBadHeadSpendItsAttempts(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig, db *fakeDB, start starter) {
		r.publishBad(10)
		for i := range 10 {
			r.broker.Publish(msg(fmt.Sprint(i), fmt.Sprint("bad", i)))
		}
		i := start(consumer.Config{}, failIfBad)
		time.Sleep(time.Hour)
		assert.Equal(t, 20, r.broker.Pending())
		assert.Contains(t, r.log.String(), "semel resume --spend-attempts --name billing")

		require.NoError(t, consumer.SpendAttempts(t.Context(), i.store, "billing"))
		r.settle()
		assert.Len(t, r.broker.Letters(), 10)
		assert.Len(t, db.rows(), 10)
	})
}

func TestRandomFailuresPauseNothingForLong(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig, db *fakeDB, start starter) {
		d := &dice{random: rand.New(rand.NewPCG(1, 0))}
		r.publishLanes(2000, 200)
		start(consumer.Config{Retry: retry.Policy{Attempts: 30}}, func(context.Context, *consumer.Message) error {
			if time.Sleep(time.Millisecond); d.roll(10) < 3 {
				return errPassing
			}
			return nil
		})
		began := time.Now()
		for len(db.rows()) < 1800 {
			time.Sleep(100 * time.Millisecond)
		}
		assert.Less(t, time.Since(began), 10*time.Second)
		assert.NotContains(t, r.log.String(), "paused by an outage")
		r.settle()
		assert.Len(t, db.rows(), 2000)
	})
}

func TestAHandlerCanNameAnOutageOfOneLane(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig, db *fakeDB, start starter) {
		var failedCalls atomic.Int64
		back := time.Now().Add(10 * time.Minute)
		r.publishLanes(5, 1)
		start(consumer.Config{Retry: retry.Policy{Attempts: 1}, NoOutageRule: true}, func(context.Context, *consumer.Message) error {
			if time.Now().Before(back) {
				failedCalls.Add(1)
				return retry.Outage(errPassing)
			}
			return nil
		})
		r.settle()
		assert.Equal(t, []string{"0", "1", "2", "3", "4"}, db.rows())
		assert.InDelta(t, 130, failedCalls.Load(), 15, "probes are 5 s apart")
	})
}

func TestWithoutTheRuleOrWithAPermanentErrorEveryFailureCounts(t *testing.T) {
	for _, permanent := range []bool{false, true} {
		inEachMode(t, func(t *testing.T, r *rig, _ *fakeDB, start starter) {
			r.publishLanes(10, 10)
			start(consumer.Config{NoOutageRule: !permanent}, func(context.Context, *consumer.Message) error {
				if permanent {
					return retry.Permanent(errPassing)
				}
				return errPassing
			})
			r.settle()
			assert.Len(t, r.broker.Letters(), 10)
		})
	}
}

func TestProbesGoOnWhileOthersHang(t *testing.T) {
	inMode(t, "lease", func(t *testing.T, r *rig, db *fakeDB, start starter) {
		began := time.Now()
		r.publishLanes(500, 500)
		start(consumer.Config{}, func(ctx context.Context, _ *consumer.Message) error {
			switch since := time.Since(began); {
			case since > 3*time.Minute:
				return nil
			case since > time.Minute:
				<-ctx.Done()
			}
			return errPassing
		})
		time.Sleep(3*time.Minute + 6*time.Second)
		assert.Greater(t, len(db.rows()), 400)
		r.settle()
		assert.Empty(t, r.broker.Letters())
	})
}

// Outages come and go over a mix of healthy and bad messages.
func TestEveryMessageEndsAndNoHealthyOneIsBlamedForAnOutage(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inMode(t, modes[seed%uint64(len(modes))], func(t *testing.T, r *rig, db *fakeDB, start starter) {
				d := &dice{random: rand.New(rand.NewPCG(seed, 1))}
				lanes, badOneIn, published := 3+d.roll(30), 2<<d.roll(6), 0
				var down atomic.Bool
				var bad sync.Map
				publish := func(healthy bool) {
					key := strconv.Itoa(published)
					if !healthy && d.roll(badOneIn) == 0 {
						bad.Store(key, true)
					}
					r.broker.Publish(msg(key, strconv.Itoa(published%lanes)))
					published++
				}
				cfg := consumer.Config{Concurrency: 1 << d.roll(7), Retry: retry.Policy{Attempts: 2 + d.roll(9)}}
				i := start(cfg, func(_ context.Context, m *consumer.Message) error {
					time.Sleep(time.Duration(d.roll(20)) * time.Millisecond)
					if _, isBad := bad.Load(m.Key); isBad || down.Load() {
						return errPassing
					}
					return nil
				})
				for range 1 + d.roll(3) {
					for range d.roll(60) {
						publish(false)
					}
					time.Sleep(time.Duration(d.roll(3000)) * time.Millisecond)
					down.Store(true)
					for range lanes + d.roll(30) {
						publish(false)
					}
					for n := range 3 { // Three lanes that no bad message holds up make the outage one that can be told.
						r.broker.Publish(msg(fmt.Sprint("free ", published, " ", n), ""))
					}
					time.Sleep(time.Duration(d.roll(300)) * time.Second)
					down.Store(false)
					time.Sleep(time.Duration(10+d.roll(30)) * time.Second)
				}
				// Where only bad messages are left to run, it takes a healthy one to tell.
				for n := 0; r.broker.Pending() > 0; n++ {
					require.Less(t, n, 200, "%d messages never ended", r.broker.Pending())
					r.broker.Publish(msg(fmt.Sprint("free ", n), ""))
					time.Sleep(time.Minute)
				}
				require.NoError(t, i.stop())

				var wantLetters []string
				for key := range bad.Range {
					wantLetters = append(wantLetters, key.(string))
				}
				assert.ElementsMatch(t, wantLetters, r.letterKeys())
				rows := slices.DeleteFunc(db.rows(), func(row string) bool { return strings.HasPrefix(row, "free") })
				assert.Len(t, rows, published-len(wantLetters))
				assertInOrder(t, rows, lanes)
			})
		})
	}
}

func TestOneAttemptIsNotSpentOnTheStartOfAnOutage(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig, db *fakeDB, start starter) {
		back := time.Now().Add(time.Minute)
		r.publishLanes(3, 3)
		start(oneAttempt, func(_ context.Context, m *consumer.Message) error {
			n, _ := strconv.Atoi(m.Key)
			if time.Sleep(time.Duration(1+n) * time.Second); time.Now().Before(back) {
				return errPassing
			}
			return nil
		})
		r.settle()
		assert.Len(t, db.rows(), 3)
	})
}
