package store

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// A Txn is an open transaction in which keys have been written. One goroutine
// uses it at a time.
type Txn[T any] struct {
	// Answers has one answer for each request. Do the work of those that are
	// [Acquired], and act on the others only after Commit: a second request for a
	// key is answered [Done] on the strength of the first.
	Answers []Answer

	tx   DriverTx[T]
	keys []*transition
}

// claim writes the keys in ID order, so that two transactions can't deadlock on them.
func (x *Txn[T]) claim(ctx context.Context) error {
	sorted := slices.Clone(x.keys)
	slices.SortStableFunc(sorted, func(a, b *transition) int { return compareIDs(&a.claim.id, &b.claim.id) })
	firsts := slices.CompactFunc(slices.Clone(sorted), func(a, b *transition) bool { return a.claim.id == b.claim.id })
	apply(ctx, x.swap, firsts...)

	first := sorted[0]
	for _, t := range sorted[1:] {
		if t.claim.id != first.claim.id {
			first = t
			continue
		}
		t.answer = first.seen.refusal(t.claim)
		if t.answer.Status == 0 || first.wrote && t.answer.Status == Mismatch {
			t.answer = Answer{Status: Busy} // It can't be told until this transaction has ended.
		}
	}
	x.Answers = make([]Answer, len(x.keys))
	for i, t := range x.keys {
		var err error
		if x.Answers[i], err = t.marked(); err != nil {
			return err
		}
	}
	return nil
}

func (x *Txn[T]) swap(ctx context.Context, writes []Write) ([]Swapped, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return x.tx.Swap(ctx, writes)
}

// ID returns the ID of request i's record.
func (x *Txn[T]) ID(i int) ID { return x.keys[i].claim.id }

// Handle returns the transaction, for the work to write in.
func (x *Txn[T]) Handle() T { return x.tx.Handle() }

// Intact returns [ErrTxSpoiled] if the work aborted the transaction, ended it or
// left rows open. Call it after each piece of work.
func (x *Txn[T]) Intact(ctx context.Context) error { return x.tx.Intact(ctx) }

// SetResult stores a result with request i's key, which must be [Acquired]. After
// [ErrResultTooLarge] the transaction can still commit, without the result.
func (x *Txn[T]) SetResult(ctx context.Context, i int, result []byte) error {
	if status := x.Answers[i].Status; status != Acquired {
		return fmt.Errorf("store: set the result of a key that is %v, not acquired", status)
	}
	t := x.keys[i]
	t.rule, t.detail = resultRule, result
	apply(ctx, x.swap, t)
	switch {
	case t.err != nil:
		return fmt.Errorf("store: set the result: %w", t.err)
	case !t.wrote:
		return fmt.Errorf("%w: its key is gone", ErrTxSpoiled)
	case t.seen.resultDropped:
		return errTooLarge(result)
	}
	return nil
}

// Commit ends the transaction, even if ctx has ended. If [TxStore.Transient]
// holds for its error the outcome is unknown, and claiming again settles it.
func (x *Txn[T]) Commit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	if err := x.tx.Commit(ctx); err != nil {
		return fmt.Errorf("store: commit: %w", err)
	}
	return nil
}

// commitTimeout leaves time for the work's deferred constraints and triggers.
const commitTimeout = 30 * time.Second

// Rollback ends the transaction, even if ctx has ended. After Commit it does nothing.
func (x *Txn[T]) Rollback(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), persistence)
	defer cancel()
	x.tx.Rollback(ctx)
}
