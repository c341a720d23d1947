package store

import (
	"context"
	"errors"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/keys"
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
	s := keys.TxOf(backend.Transactions())
	c, req, err := newCycle(backend.Core(), &call)
	if err != nil {
		return Result[R]{}, err
	}
	for tries := 1; ; tries++ {
		result, out := doInTx(ctx, c, s, func() (*keys.Txn[T], error) { return s.Begin(ctx, req) }, work)
		if !out.Transient || tries == maxTxTries || !backoff.Sleep(ctx, backoff.After(tries)) {
			return result, out.Err
		}
	}
}

// DoInTx is [DoTx] under a savepoint in the caller's open transaction. The key is
// done only once the caller commits that. A failure undoes what work wrote, and
// nothing else. If [TxStore.Transient] holds for it, start the transaction over.
func DoInTx[T, R any](
	ctx context.Context, backend TxBackend[T], tx T, call Call, work func(ctx context.Context, tx T) (R, error),
) (Result[R], error) {
	s := keys.TxOf(backend.Transactions())
	c, req, err := newCycle(backend.Core(), &call)
	if err != nil {
		return Result[R]{}, err
	}
	result, out := doInTx(ctx, c, s, func() (*keys.Txn[T], error) { return s.Join(ctx, tx, req) }, work)
	return result, out.Err
}

// doInTx makes one attempt. The outcome's Err is the error for the caller.
func doInTx[T, R any](
	ctx context.Context, c cycle, s *keys.TxStore[T], begin func() (*keys.Txn[T], error), work func(context.Context, T) (R, error),
) (result Result[R], out attempt.Outcome) {
	var lost error
	start, ran := time.Now(), false
	defer func() {
		if !ran {
			return
		}
		outcome := observe.Failed
		if out.Kind == attempt.Done {
			outcome = observe.Handled
		}
		c.report(outcome, 0)
		s.Options().Observer.Observe(observe.Event{
			Kind: observe.Transaction, Consumer: c.call.Scope.Name, Count: 1, Duration: time.Since(start), Failed: outcome == observe.Failed,
		})
	}()
	var workErr error
	out = attempt.Tx(ctx, s, begin, func(txn *keys.Txn[T]) (err error) {
		ran = true
		working, stop := context.WithCancel(ctx)
		defer stop()
		w := Work{ID: txn.ID(0), Reclaimed: txn.Answers[0].Reclaimed}
		if result.Value, workErr = run(working, c, w, func(ctx context.Context) (R, error) { return work(ctx, txn.Handle()) }); workErr != nil {
			return workErr
		}
		lost, err = storeResult(ctx, txn, result.Value)
		return err
	})

	switch {
	case out.Kind == attempt.Done:
		out.Err = lost
	case out.Err == nil:
		result, out.Err = replay[R](c, &out.Answer)
	case out.Kind == attempt.Busy:
		c.report(observe.Busy, 0)
	case workErr == nil: // The value was rolled back with the work.
		result = Result[R]{}
	}
	return result, out
}

// storeResult goes on even if ctx has ended, since the work has succeeded. If the
// value could not be stored, lost says why.
func storeResult[T, R any](ctx context.Context, txn *keys.Txn[T], value R) (lost, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), keys.CommitTimeout)
	defer cancel()
	if err := txn.Intact(ctx); err != nil {
		return nil, err
	}
	data, lost := encodeResult(value)
	if len(data) > 0 {
		if err = txn.SetResult(ctx, 0, data); errors.Is(err, ErrResultTooLarge) {
			return err, nil
		}
	}
	return lost, err
}
