package consumer_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// gauge follows a count that goes up and down, such as the messages in flight.
type gauge struct {
	observe.Nop
	now, peak atomic.Int64
}

func (g *gauge) add(n int) {
	now := g.now.Add(int64(n))
	for peak := g.peak.Load(); now > peak && !g.peak.CompareAndSwap(peak, now); peak = g.peak.Load() {
	}
}

func (g *gauge) Observe(e observe.Event) {
	if e.Kind == observe.InFlight {
		g.add(e.Count)
	}
}

func (r *rig) publishLanes(n, lanes int) {
	for k := range n {
		r.broker.Publish(msg(fmt.Sprint(k), fmt.Sprint(k%lanes)))
	}
}

func TestAStuckPartitionIsBoundedAndStarvesNoOther(t *testing.T) {
	sample := msg("stuck 100", "stuck")
	for name, cfg := range map[string]consumer.Config{"count": {MaxInFlight: 40}, "bytes": {MaxBytes: 40 * sample.Size()}} {
		bubble(t, func(t *testing.T, r *rig) {
			var held gauge
			cfg.Observer = &held
			i := r.lease(cfg, func(_ context.Context, m *consumer.Message) error {
				if m.Position.Partition == 1 {
					return retry.Snooze(time.Hour)
				}
				return nil
			})
			for n := range 400 {
				m := msg(fmt.Sprint("stuck ", 100+n), "stuck")
				m.Position.Partition = 1
				r.broker.Publish(m)
			}
			synctest.Wait()
			r.publishLanes(400, 7)
			time.Sleep(time.Minute)
			assert.Equal(t, 400, r.broker.Pending(), name)
			assert.LessOrEqual(t, held.peak.Load(), int64(40), name)
			require.NoError(t, i.stop())
			assert.Zero(t, held.now.Load(), name)
		})
	}
}

func TestWaitingMessagesTakeNoWorker(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.publishLanes(50, 50)
		r.lease(consumer.Config{Concurrency: 1}, func(_ context.Context, m *consumer.Message) error {
			if m.Key != "49" {
				return retry.After(errPassing, time.Hour)
			}
			return nil
		})
		time.Sleep(time.Minute)
		assert.Equal(t, 49, r.broker.Pending())
	})
}

func TestSlowHandlersAreLimitedAndLeaveWorkForOtherInstances(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var running, held gauge
		start := time.Now()
		r.publishLanes(200, 200)
		r.lease(consumer.Config{Concurrency: 4, Observer: &held}, func(context.Context, *consumer.Message) error {
			running.add(1)
			defer running.add(-1)
			time.Sleep(10 * time.Second)
			return nil
		})
		r.settle()
		assert.EqualValues(t, 4, running.peak.Load())
		assert.LessOrEqual(t, held.peak.Load(), int64(16))
		assert.Equal(t, 500*time.Second, time.Since(start), "no worker went hungry")
	})
}

func TestClaimsRunFarEnoughAheadOfQuickHandlers(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var swaps atomic.Int32
		i := r.lease(consumer.Config{}, func(context.Context, *consumer.Message) error { return nil })
		i.link.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
			swaps.Add(1)
			time.Sleep(time.Millisecond)
			return next(ctx, writes)
		})
		start := time.Now()
		r.publishLanes(5000, 500)
		r.settle()
		// With claims for 64 lanes at a time, it would take 79 round trips one after another.
		assert.Less(t, time.Since(start), 60*time.Millisecond)
		assert.Less(t, swaps.Load(), int32(240))
	})
}
