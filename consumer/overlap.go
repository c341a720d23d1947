package consumer

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/lazyctx"
	"github.com/semel-go/semel/internal/stack"
)

// This file lets the handlers in a shared transaction share round trips too. That
// is the same as running them in turn for as long as each makes one statement.

// habitAfter is how many calls in a row show that a handler makes one statement.
const habitAfter = 256

// A habit is what is known of how the handler uses its transaction.
type habit struct {
	streak atomic.Int64
	// varied is for good, so that a second statement is a surprise at most once.
	varied atomic.Bool
}

func (h *habit) isSingleStatement() bool { return h.streak.Load() >= habitAfter && !h.varied.Load() }

// callNext runs the handler for one or more of the seats at the front of work.
func (t *transaction[T]) callNext(ctx context.Context, work []int) (called int, back *setback) {
	if called = t.company(work); called > 1 {
		defer t.workers.giveBack(called - 1)
		back = t.callSideBySide(ctx, work[:called])
	} else {
		back = t.call(ctx, work[:1])
		if pipeline := t.txn.Pipeline(); pipeline == nil || !pipeline.Pipelinable() {
			t.habit.varied.Store(true)
		}
	}
	if back == nil {
		t.habit.streak.Add(int64(called))
	} else {
		t.habit.streak.Store(0) // While failures are common, a second try costs more than is saved.
	}
	return called, back
}

// company returns how many seats at the front of work can run side by side, and
// borrows a worker for each but the first.
func (t *transaction[T]) company(work []int) int {
	if !t.habit.isSingleStatement() || t.seats[work[0]].inTurn {
		return 1
	}
	n := 1
	for ; n < min(len(work), t.cfg.Concurrency/fewBatches); n++ {
		s := t.seats[work[n]]
		sameLane := func(i int) bool { return t.seats[i].turn == s.turn }
		if s.inTurn || slices.ContainsFunc(work[:n], sameLane) || !t.workers.borrow() {
			break
		}
	}
	return n
}

func (t *transaction[T]) callSideBySide(ctx context.Context, indexes []int) *setback {
	var (
		running   sync.WaitGroup
		succeeded atomic.Int64
	)
	start, pipeline := time.Now(), t.txn.Pipeline()
	for _, i := range indexes {
		tx, done := pipeline.Pipelined()
		running.Go(func() {
			stack.Grow()
			defer done()
			handle := func(ctx context.Context) error { return t.handle(ctx, tx, []*Message{t.message(i)}) }
			if t.invoke(&lazyctx.Context{Parent: ctx}, handle, t.seats[i].job) == nil {
				succeeded.Add(1)
			}
		})
	}
	running.Wait()
	t.noteDuration(indexes, time.Since(start))
	if int(succeeded.Load()) < len(indexes) || t.txn.Intact(ctx) != nil {
		return &setback{kind: tangled}
	}
	return nil
}
