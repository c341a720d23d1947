package txbatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/observe"
)

// longEnough is the age at which a shared transaction takes no further message, so
// that slow handlers don't hold locks and finished work for a whole batch.
const longEnough = 5 * time.Second

// errStartOver rolls a transaction back through nobody's fault. Its items have been
// changed so that the same can't happen again.
var errStartOver = errors.New("the transaction has to start over")

// A transaction is one attempt at a group of items.
type transaction[T any] struct {
	*mode[T]
	items []batchItem
	start time.Time
	txn   *keys.Txn[T]
	// work indexes the items whose keys were acquired, and suspects those that a failure may come from.
	work, suspects []int
	// partitions has one job for each partition that the work comes from.
	partitions []*engine.Job
	// outOfOrder reports that a key was written for a job that can't run yet.
	outOfOrder bool
	// slowestCall is the longest that one call of the handler took.
	slowestCall time.Duration
}

// try runs the items in one transaction. Unless the outcome has an error, each has finished or left.
func (t *transaction[T]) try() attempt.Outcome {
	first, slots := t.items[0], 1
	if len(t.items) == 1 && first.Tx.Conflicts >= quietAfter {
		slots = t.Concurrency
	}
	if !t.Slots.Enter(first.Stopping(), slots) {
		return attempt.Outcome{Kind: attempt.Stopped}
	}
	defer t.Slots.Leave(slots)

	asked := time.Now()
	out := attempt.Tx(t.Working, t.txs, t.begin, t.handleAll)
	if t.txn == nil && first.Stopped() {
		return attempt.Outcome{Kind: attempt.Stopped}
	}
	t.Observe(observe.Event{Kind: observe.Transaction, Count: len(t.items), Duration: time.Since(asked), Failed: out.Err != nil})
	if out.Err == nil {
		t.finishAll()
	}
	return out
}

// begin writes the keys, and sorts the items by their answers.
func (t *transaction[T]) begin() (_ *keys.Txn[T], err error) {
	requests := make([]keys.Request, len(t.items))
	for i, it := range t.items {
		requests[i] = it.Message.Request()
		requests[i].Lease = t.idleLimit(it.Job)
	}
	// It may have to wait for a connection, which must not hold up a stop.
	if t.txn, err = t.txs.Begin(t.items[0].Stopping(), requests...); err != nil {
		return nil, err
	}
	t.start = time.Now()
	t.failedBegins.Store(0)
	t.Outages.Report(transactionsPart, nil)

	// Behind a dead letter a lane may be closed, which its guard has to find out first.
	metLetter := map[*laneProgress]bool{}
	for i, it := range t.items {
		answer := &t.txn.Answers[i]
		if metLetter[it.lane] && !answer.Settled() {
			it.leave()
		}
		switch {
		case it.hasLeft():
			t.outOfOrder = t.outOfOrder || answer.Status == keys.Acquired
		case answer.Status == keys.Acquired && answer.Reclaimed:
			it.leave()
			it.Tx.Claim, t.outOfOrder = true, true
		case answer.Status == keys.Acquired:
			if t.work = append(t.work, i); !slices.ContainsFunc(t.partitions, it.SamePartition) {
				t.partitions = append(t.partitions, it.Job)
			}
		case !answer.Settled():
			if it.leave(); it.isHead() {
				t.Apply(it.Job, attempt.Refused(*answer))
			}
		case answer.Status == keys.DeadLettered && it.Guard != nil:
			metLetter[it.lane] = true
		}
	}
	return t.txn, nil
}

// idleLimit is how long the server lets j's transaction sit idle. The lease is enough for
// most, and frees the keys of a frozen process soon. A handler that has shown that it
// needs more gets it.
func (m *mode[T]) idleLimit(j *engine.Job) time.Duration {
	most := longestIdle(m.Engine)
	if j.Tx.Slow {
		return most
	}
	return max(m.Lease, min(2*time.Duration(m.slowest.Load()), most))
}

func (t *transaction[T]) handleAll(txn *keys.Txn[T]) error {
	switch {
	case t.outOfOrder:
		return errStartOver
	case slices.ContainsFunc(t.partitions, (*engine.Job).Stopped):
		return attempt.ErrNotStarted
	case t.Together:
		return t.call(t.work)
	case len(t.work) > 1:
		txn.Share()
	}
	for i := 0; i < len(t.work); {
		if i > 0 && t.shouldCommit() {
			return t.stopAt(i)
		}
		called, err := t.callNext(t.work[i:])
		if err != nil {
			return err
		}
		i += called
	}
	t.suspects = t.work // The commit may fail over any of them.
	return nil
}

// shouldCommit reports whether the transaction is holding up a stop, or other transactions.
func (t *transaction[T]) shouldCommit() bool {
	return slices.ContainsFunc(t.partitions, (*engine.Job).Stopped) || t.size.reducedSince(t.start) || time.Since(t.start) > longEnough
}

// stopAt gives back the work from the nth on, so that what has run can commit.
func (t *transaction[T]) stopAt(n int) error {
	first := t.work[n]
	for _, it := range t.items[first:] {
		it.leave()
	}
	t.work = t.work[:n]
	t.suspects = t.work
	return t.txn.Truncate(t.Working, first)
}

// call runs the handler once, for the items with those indexes.
func (t *transaction[T]) call(indexes []int) error {
	t.suspects = indexes
	defer t.noteDuration(indexes, time.Now())
	return t.invoke(t.txn.Handle(), indexes, func() error { return t.txn.Intact(t.Working) })
}

// invoke calls the handler, and then check if that succeeded.
func (t *transaction[T]) invoke(tx T, indexes []int, check func() error) error {
	jobs, tries := make([]*engine.Job, len(indexes)), make([]engine.Try, len(indexes))
	for n, i := range indexes {
		jobs[n], tries[n] = t.items[i].Job, t.items[i].Try(t.txn.ID(i), &t.txn.Answers[i])
	}
	return t.Invoke(t.Working, func(ctx context.Context) error {
		if err := t.Handle(ctx, tx, tries); err != nil {
			return err
		}
		return check()
	}, jobs...)
}

func (t *transaction[T]) noteDuration(indexes []int, start time.Time) {
	took := time.Since(start)
	t.slowestCall = max(t.slowestCall, took)
	for _, i := range indexes {
		j := t.items[i].Job
		j.Tx.Slow = j.Tx.Slow || took >= t.idleLimit(j)
	}
}

// finishAll acknowledges the items of a transaction that has committed, or had no work.
func (t *transaction[T]) finishAll() {
	duplicates := 0
	for i, it := range t.items {
		if it.hasLeft() {
			continue
		}
		it.lane.finished++
		if answer := t.txn.Answers[i]; answer.Settled() {
			duplicates++
			t.Apply(it.Job, attempt.Refused(answer))
		} else {
			t.Apply(it.Job, attempt.Outcome{Kind: attempt.Done})
		}
	}
	t.duplicates.add(duplicates, duplicates+len(t.work))
	if int64(t.slowestCall) > t.slowest.Load() {
		t.slowest.Store(int64(t.slowestCall))
	}
}
