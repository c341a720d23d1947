package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/semel-go/semel/store/driver"
)

// A Txn is an open transaction in which keys have been written. One goroutine
// uses it at a time.
type Txn[T any] struct {
	// Answers has one answer for each request. Do the work of those that are
	// [Acquired], and act on the others only after Commit: a second request for a
	// key is answered [Done] on the strength of the first.
	Answers []Answer

	store     *TxStore[T]
	tx        driver.DriverTx[T]
	keys      []*transition
	ended     bool
	idleLimit time.Duration
	// held is the claim that it commits, if its key is under a lease.
	held *Claim
	// counted reports that it holds one of the store's tokens.
	counted bool
}

var errTxnOver = errors.New("store: the transaction is already over")

// start begins the driver's transaction and writes the keys in it. If that fails, x has ended.
func (x *Txn[T]) start(ctx context.Context, begin func(context.Context, time.Duration) (driver.DriverTx[T], error)) (_ *Txn[T], err error) {
	if x.store.closed.Err() != nil {
		x.end()
		return nil, errClosed
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if x.tx, err = begin(ctx, x.idleLimit); err != nil {
		x.end()
	} else if err = x.claim(ctx); err != nil {
		x.Rollback(ctx)
	}
	switch {
	case errors.Is(err, driver.ErrLocked):
		return nil, &BusyError{ID: x.ID(0), RetryAfter: lockedWait}
	case err != nil:
		return nil, fmt.Errorf("store: begin: %w", err)
	}
	return x, nil
}

// claim writes the keys in ID order, so that two transactions can't deadlock on them.
func (x *Txn[T]) claim(ctx context.Context) error {
	// Sorting these, and not the transitions, reads no memory but their own.
	type place struct {
		id      driver.ID
		request int
	}
	order := make([]place, len(x.keys))
	for i, t := range x.keys {
		order[i] = place{t.claim.id, i}
	}
	slices.SortFunc(order, func(a, b place) int { return cmp.Or(compareIDs(&a.id, &b.id), a.request-b.request) })
	isRepeat := func(n int) bool { return n > 0 && order[n].id == order[n-1].id }

	firsts := make([]*transition, 0, len(order))
	for n, p := range order {
		if !isRepeat(n) {
			firsts = append(firsts, x.keys[p.request])
		}
	}
	apply(ctx, x.tx.Swap, firsts...)

	x.Answers = make([]Answer, len(x.keys))
	var first *transition
	for n, p := range order {
		t, answer := x.keys[p.request], &x.Answers[p.request]
		if isRepeat(n) {
			if *answer = first.seen.refusal(t.claim); answer.Status == 0 || first.wrote && answer.Status == Mismatch {
				*answer = Answer{Status: Busy} // It can't be told until this transaction has ended.
			}
			continue
		}
		var err error
		if *answer, err = t.outcome(); err != nil {
			return err
		}
		first = t
	}
	return nil
}

func byID(a, b *transition) int { return compareIDs(&a.claim.id, &b.claim.id) }

// rewrite applies a rule to keys that this transaction has written.
func (x *Txn[T]) rewrite(ctx context.Context, rule rule, detail []byte, keys ...*transition) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, t := range keys {
		t.rule, t.detail = rule, detail
	}
	slices.SortFunc(keys, byID)
	apply(ctx, x.tx.Swap, keys...)
	for _, t := range keys {
		if t.err != nil {
			return fmt.Errorf("store: write in the transaction: %w", t.err)
		}
		if !t.wrote {
			return fmt.Errorf("%w: its key is gone", driver.ErrTxSpoiled)
		}
	}
	return nil
}

// ID returns the ID of request i's record.
func (x *Txn[T]) ID(i int) driver.ID { return x.keys[i].claim.id }

// Handle returns the transaction, for the work to write in.
func (x *Txn[T]) Handle() T { return x.tx.Handle() }

// Pipeline returns the driver's way to run work concurrently, or nil if it has none.
func (x *Txn[T]) Pipeline() driver.PipelinedTx[T] {
	pipeline, _ := x.tx.(driver.PipelinedTx[T])
	return pipeline
}

// Share tells the driver that several pieces of work will run in the transaction.
func (x *Txn[T]) Share() {
	if shared, ok := x.tx.(driver.SharedTx); ok {
		shared.Share()
	}
}

// Intact returns [ErrTxSpoiled] if the work aborted the transaction, ended it or
// left rows open. Call it after each piece of work.
func (x *Txn[T]) Intact(ctx context.Context) error { return x.tx.Intact(ctx) }

// SetResult stores a result with request i's key, which must be [Acquired]. After
// [ErrResultTooLarge] the transaction can still commit, without the result.
func (x *Txn[T]) SetResult(ctx context.Context, i int, result []byte) error {
	if x.ended {
		return errTxnOver
	}
	if status := x.Answers[i].Status; status != Acquired {
		return fmt.Errorf("store: set the result of a key that is %v, not acquired", status)
	}
	if err := x.rewrite(ctx, resultRule, result, x.keys[i]); err != nil {
		return err
	}
	if x.keys[i].seen.resultDropped {
		return errTooLarge(result)
	}
	return nil
}

// Truncate gives up the requests from n on, whose work hasn't started, so that the
// earlier ones can commit without them. It shortens Answers to match.
func (x *Txn[T]) Truncate(ctx context.Context, n int) error {
	if x.ended {
		return errTxnOver
	}
	var acquired []*transition
	for i := n; i < len(x.Answers); i++ {
		if x.Answers[i].Status == Acquired {
			acquired = append(acquired, x.keys[i])
		}
	}
	x.Answers = x.Answers[:n]
	return x.rewrite(ctx, unmarkRule, nil, acquired...)
}

// Commit ends the transaction, even if ctx has ended. If [TxStore.Transient]
// holds for its error the outcome is unknown, and claiming again settles it.
func (x *Txn[T]) Commit(ctx context.Context) error {
	if x.ended {
		return errTxnOver
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), CommitTimeout)
	defer cancel()
	defer x.end()
	if err := x.tx.Commit(ctx); err != nil {
		return fmt.Errorf("store: commit: %w", err)
	}
	if x.held != nil {
		x.held.committed.Store(true)
	}
	if x.counted {
		x.store.reportHealth(nil)
		x.store.committed.notify()
	}
	return nil
}

func (x *Txn[T]) end() {
	if x.counted {
		<-x.store.tokens
	}
	x.ended = true
	x.held.setInTx(false)
}

// CommitTimeout leaves time for the work's deferred constraints and triggers.
const CommitTimeout = 30 * time.Second

// Rollback ends the transaction, even if ctx has ended. After Commit it does nothing.
func (x *Txn[T]) Rollback(ctx context.Context) {
	if x.ended {
		return
	}
	defer x.end()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), persistence)
	defer cancel()
	x.tx.Rollback(ctx)
}
