package store

import (
	"context"
	"errors"
	"time"

	"github.com/semel-go/semel/internal/lazyctx"
	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/observe"
)

// maxTxTries is how often [DoTx] starts over. The pauses add up to about two seconds.
const maxTxTries = 10

// DoTx is [Do] in a transaction of its own: the key, the result and what work
// writes through tx commit together or not at all.
//
// After a deadlock, a serialization failure or a lost connection it starts over,
// for ten tries in all, which also settles a commit whose reply was lost. So work may
// run more than once, and should have no effect outside tx.
func DoTx[T, R any](
	ctx context.Context, backend TxBackend[T], call Call, work func(ctx context.Context, tx T) (R, error),
) (Result[R], error) {
	s := backend.Transactions()
	var req Request
	if err := call.fill(&req); err != nil {
		return Result[R]{}, err
	}
	for tries := 1; ; tries++ {
		run := txCycle[T, R]{cycle: cycle{s.Store, &call}, transient: s.Transient}
		result, err := run.do(ctx, work, func() (*Txn[T], error) { return s.Begin(ctx, req) })
		if !run.troubled || tries == maxTxTries || !pause.For(ctx, pause.After(tries)) {
			return result, err
		}
	}
}

// DoInTx is [DoTx] under a savepoint in the caller's open transaction. The key is
// done only once the caller commits that. A failure undoes what work wrote, and
// nothing else. If [TxStore.Transient] holds for it, start the transaction over.
func DoInTx[T, R any](
	ctx context.Context, backend TxBackend[T], tx T, call Call, work func(ctx context.Context, tx T) (R, error),
) (Result[R], error) {
	s := backend.Transactions()
	var req Request
	if err := call.fill(&req); err != nil {
		return Result[R]{}, err
	}
	run := txCycle[T, R]{cycle: cycle{s.Store, &call}, transient: s.Transient}
	return run.do(ctx, work, func() (*Txn[T], error) { return s.Join(ctx, tx, req) })
}

// A txCycle is one transaction of a call.
type txCycle[T, R any] struct {
	cycle
	transient func(error) bool
	// troubled reports that the database was to blame for the failure.
	troubled bool
}

func (c *txCycle[T, R]) do(
	ctx context.Context, work func(context.Context, T) (R, error), begin func() (*Txn[T], error),
) (Result[R], error) {
	start := time.Now()
	txn, err := begin()
	if err != nil {
		if errors.Is(err, ErrBusy) {
			c.report(observe.Busy, 0)
		}
		return Result[R]{}, c.blame(err)
	}
	defer txn.Rollback(ctx)
	answer := &txn.Answers[0]
	if answer.Status != Acquired {
		return replay[R](&c.cycle, answer)
	}

	outcome := observe.Failed
	defer func() {
		c.report(outcome, 0)
		c.store.options.Observer.Observe(observe.Event{
			Kind: observe.Transaction, Consumer: c.call.Scope.Name, Count: 1,
			Duration: time.Since(start), Failed: outcome == observe.Failed,
		})
	}()
	working := &workContext{Context: lazyctx.Context{Parent: ctx}, work: Work{ID: txn.ID(0), Reclaimed: answer.Reclaimed}}
	value, err := attempt(working, &c.cycle, func(ctx context.Context) (R, error) { return work(ctx, txn.Handle()) })
	if err != nil {
		// A client may report a lost connection as a bare EOF, which only asking it reveals.
		c.troubled = c.transient(err) || !isContextError(err) && c.transient(txn.Intact(ctx))
		return Result[R]{Value: value}, err
	}
	lost, err := c.finish(ctx, txn, value)
	if err != nil {
		return Result[R]{}, c.blame(err)
	}
	outcome = observe.Handled
	return Result[R]{Value: value}, lost
}

// finish commits, even if ctx has ended, since the work has succeeded. If the
// value could not be stored, lost says why.
func (c *txCycle[T, R]) finish(parent context.Context, txn *Txn[T], value R) (lost, err error) {
	ctx := &lazyctx.Context{Parent: context.WithoutCancel(parent), Until: time.Now().Add(commitTimeout)}
	defer ctx.End()
	if err := txn.Intact(ctx); err != nil {
		return nil, err
	}
	data, lost := encodeResult(value)
	if len(data) > 0 {
		if err := txn.SetResult(ctx, 0, data); errors.Is(err, ErrResultTooLarge) {
			lost = err
		} else if err != nil {
			return nil, err
		}
	}
	return lost, txn.Commit(ctx)
}

func (c *txCycle[T, R]) blame(err error) error {
	c.troubled = c.transient(err)
	return err
}

func isContextError(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}
