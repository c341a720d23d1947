package txbatch

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// This file lets the handlers in a shared transaction share round trips too. That
// is the same as running them in turn for as long as each makes one statement.

// trustAfter is how many calls in a row show that a handler makes one statement.
const trustAfter = 256

// A statementCount is what is known of how the handler uses its transaction.
type statementCount struct {
	streak atomic.Int64
	// several is for good, so that a second statement is a surprise at most once.
	several atomic.Bool
}

func (c *statementCount) isOne() bool { return c.streak.Load() >= trustAfter && !c.several.Load() }

// callNext runs the handler for one or more of the items at the front of work.
func (t *transaction[T]) callNext(work []int) (called int, err error) {
	if called = t.borrowSlots(work); called > 1 {
		defer t.Slots.Return(called - 1)
		err = t.callSideBySide(work[:called])
	} else {
		err = t.call(work[:1])
		if pipeline := t.txn.Pipeline(); pipeline == nil || !pipeline.Pipelinable() {
			t.statements.several.Store(true)
		}
	}
	if err == nil {
		t.statements.streak.Add(int64(called))
	} else {
		t.statements.streak.Store(0) // While failures are common, a second try costs more than is saved.
	}
	return called, err
}

// borrowSlots returns how many items at the front of work can run side by side, and
// borrows a slot for each but the first.
func (t *transaction[T]) borrowSlots(work []int) int {
	if !t.statements.isOne() || t.items[work[0]].Tx.InTurn {
		return 1
	}
	n := 1
	for ; n < min(len(work), t.Concurrency/fewBatches); n++ {
		it := t.items[work[n]]
		sameLane := func(i int) bool { return t.items[i].lane == it.lane }
		if it.Tx.InTurn || slices.ContainsFunc(work[:n], sameLane) || !t.Slots.Borrow() {
			break
		}
	}
	return n
}

// callSideBySide can't tell whose fault a failure is, unless it is contention. So the
// transaction then starts over with its handlers in turn.
func (t *transaction[T]) callSideBySide(indexes []int) error {
	defer t.noteDuration(indexes, time.Now())
	var running sync.WaitGroup
	errs := make([]error, len(indexes))
	for n := range indexes {
		tx, done := t.txn.Pipeline().Pipelined()
		errs[n] = errStartOver // unless the handler returns
		running.Go(func() {
			defer done()
			errs[n] = t.invoke(tx, indexes[n:n+1], func() error { return nil })
		})
	}
	running.Wait()
	if i := slices.IndexFunc(errs, t.txs.Contended); i >= 0 {
		return errs[i]
	}
	if cmp.Or(errs...) == nil && t.txn.Intact(t.Working) == nil {
		return nil
	}
	for _, it := range t.items {
		it.Tx.InTurn = true
	}
	return errStartOver
}
