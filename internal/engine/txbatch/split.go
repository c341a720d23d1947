package txbatch

import (
	"errors"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/store/driver"
)

// This file takes a batch that failed apart, so that only a message that fails by
// itself pays for it.

const (
	// A job that has met this many conflicts runs while the consumer has no other
	// transaction open, which rules out rivals in this process.
	quietAfter = 4
	// So many transactions in a row that can't begin are more than a lost race.
	outageAfter = 4

	transactionsPart = "transactions"
)

// execute finishes as many of the items as it can. The others leave the batch, so that
// nothing behind them in their lanes runs before them.
func (m *mode[T]) execute(items []batchItem) {
	defer leaveUnfinished(items)
	t := &transaction[T]{mode: m, items: items}
	switch out := t.try(); {
	case out.Err == nil, out.Kind == attempt.Stopped: // What is unfinished goes back to its lane.
	case t.txn == nil:
		m.postpone(items, out)
	case errors.Is(out.Err, errStartOver):
		m.executeAgain(items)
	case errors.Is(out.Err, driver.ErrTxNotShareable) && len(t.suspects) == 1 && len(items) > 1:
		items[t.suspects[0]].Tx.Solo = true
		m.size.reduce(t.start, noSharing)
		m.unshareable.Do(func() {
			m.Logger.Info("semel: a handler changes its transaction's settings, so such messages get a transaction each", "cause", out.Err)
		})
	case out.Kind == attempt.Contention && len(items) > 1:
		m.size.reduce(t.start, oneBatch)
	case out.Kind == attempt.Contention:
		items[0].Tx.Conflicts++
		m.Apply(items[0].Job, out)
	case len(t.suspects) == 1 && (!out.Transient || len(items) == 1):
		m.isolate(t, out.Failure)
	default:
		m.executeHalves(items)
	}
}

func leaveUnfinished(items []batchItem) {
	for _, it := range items {
		if it.index >= it.lane.finished {
			it.leave()
		}
	}
}

// executeAgain is execute for what is left of a batch that failed, if the gate allows it.
func (m *mode[T]) executeAgain(items []batchItem) {
	defer leaveUnfinished(items)
	var left []batchItem
	var jobs []*engine.Job
	for _, it := range items {
		if it.Stopped() {
			it.leave()
		} else if !it.hasLeft() {
			left, jobs = append(left, it), append(jobs, it.Job)
		}
	}
	if len(left) > 0 && m.Readmit(left[0].Stopping(), jobs) {
		m.execute(left)
	}
}

func (m *mode[T]) executeHalves(items []batchItem) {
	m.executeAgain(items[:len(items)/2])
	m.executeAgain(items[len(items)/2:])
}

// isolate runs the items again without the one that failed. Those before it have
// just succeeded, so they commit by themselves and can't be rolled back twice.
func (m *mode[T]) isolate(t *transaction[T], failure attempt.Failure) {
	i := t.suspects[0]
	failed := t.items[i]
	failed.leave()
	m.executeAgain(t.items[:i])
	// It is likely to fail again, so it no longer puts a batch at risk. And if other
	// handlers ran before it, it may have failed over what they did.
	if failed.Tx.Solo = true; i == t.work[0] && failed.isHead() {
		if failed.Unconfirmed = &failure; !failure.Transient {
			m.NoteFailure(failed.Job, failure.Err)
		}
	}
	m.executeHalves(t.items[i+1:])
}

// postpone makes every lane of a transaction that couldn't begin wait.
func (m *mode[T]) postpone(items []batchItem, out attempt.Outcome) {
	for _, it := range items {
		if it.hasLeft() {
			continue
		}
		it.leave()
		// Where some other transaction holds one of the keys, the rest get past it alone.
		it.Tx.Solo = it.Tx.Solo || out.Kind == attempt.Busy
		m.Apply(it.Job, out)
	}
	if out.Kind == attempt.Outage && !m.txs.Contended(out.Err) && m.failedBegins.Add(1) >= outageAfter {
		m.Outages.ReportTry(transactionsPart, out.Err)
	}
}
