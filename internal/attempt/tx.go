package attempt

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/semel-go/semel/internal/keys"
)

// Tx makes one attempt in a transaction: begin writes the keys, work runs for those that
// were acquired, and all of it commits or rolls back. If none was acquired, the outcome is
// that of the first. A panic rolls back and goes on.
func Tx[T any](ctx context.Context, s *keys.TxStore[T], begin func() (*keys.Txn[T], error), work func(*keys.Txn[T]) error) Outcome {
	txn, err := begin()
	if err != nil {
		out := StoreFailed(err)
		out.Transient = s.Transient(err)
		return out
	}
	defer txn.Rollback(ctx)
	if !slices.ContainsFunc(txn.Answers, func(a keys.Answer) bool { return a.Status == keys.Acquired }) {
		return Refused(txn.Answers[0])
	}

	f := Failure{Started: time.Now()}
	if f.Err = work(txn); f.Err != nil {
		// A client may report a lost connection as a bare EOF, which only asking it reveals.
		// But a query that the work's own context cut short takes the connection with it.
		cutShort := errors.Is(f.Err, context.Canceled) || errors.Is(f.Err, context.DeadlineExceeded)
		f.Transient = !cutShort && (s.Transient(f.Err) || s.Transient(txn.Intact(ctx)))
	} else if f.Err = txn.Commit(ctx); f.Err != nil {
		f.Transient = s.Transient(f.Err)
	} else {
		return Outcome{Kind: Done}
	}
	f.Ended, f.Contended = time.Now(), s.Contended(f.Err)
	return Outcome{Kind: Blame(ctx, s.Store, &f, new(Excuses)), Failure: f}
}

// AsError returns a transaction's outcome as the error of the work that it was part of, or nil
// if the key is done.
func (o Outcome) AsError() error {
	switch {
	case o.Err == nil && (o.Kind == Busy || o.Kind == Mismatch): // The next claim is told the same.
		return ErrNotStarted
	case o.Err == nil:
		return nil
	}
	return &txError{o.Failure}
}

type txError struct{ Failure }

func (e *txError) Error() string { return ErrorText(e.Err) }

func (e *txError) Unwrap() error { return e.Err }

// FailureOf describes work that has just failed with err.
func FailureOf(err error, started time.Time) Failure {
	if tx, ok := errors.AsType[*txError](err); ok {
		return Failure{Err: err, Started: tx.Started, Ended: tx.Ended, Transient: tx.Transient, Contended: tx.Contended}
	}
	return Failure{Err: err, Started: started, Ended: time.Now()}
}

// Confirm blames a transaction's failure for good. It claims and releases the key, which
// shows that the database takes writes, and leaves the reason where an operator can find
// it: the rollback left no trace.
func Confirm(ctx context.Context, s *keys.Store, req keys.Request, f Failure, used *Excuses) Outcome {
	l := NewLease(s, req)
	s.Send(ctx, l.Change)
	if refusal, acquired := l.Claimed(ctx); !acquired {
		return refusal
	}
	l.Fail(f)
	s.Send(ctx, l.Change)
	return l.Finish(ctx, used)
}
