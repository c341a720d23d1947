package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/semel-go/semel/store"
)

// These are the ways in which a handler spoils its transaction.
var (
	ErrRowsOpen = fmt.Errorf("%w: it left rows or batch results open; close them before returning", store.ErrTxSpoiled)
	ErrAborted  = fmt.Errorf("%w: a statement failed and it carried on; return the error, or use a savepoint", store.ErrTxSpoiled)
	ErrEnded    = fmt.Errorf("%w: it committed or rolled back by itself; return nil or an error instead", store.ErrTxSpoiled)
)

// A Tx is a transaction whose calls each have their own context. Left to itself, database/sql
// begins, commits and rolls back under one, and rolls back when that ends.
type Tx struct {
	Handle *sql.Tx
	cancel context.CancelFunc
}

// Begin takes the BeginTx of a *sql.DB or *sql.Conn.
func Begin(ctx context.Context, begin func(context.Context, *sql.TxOptions) (*sql.Tx, error), options *sql.TxOptions) (Tx, error) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, cancel)
	tx, err := begin(life, options)
	if !stop() || ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		cancel()
	}
	return Tx{tx, cancel}, err
}

// Commit ends the transaction.
func (t Tx) Commit(ctx context.Context) error { return t.end(ctx, t.Handle.Commit) }

// Rollback ends the transaction, unless it is over.
func (t Tx) Rollback(ctx context.Context) error {
	if err := t.end(ctx, t.Handle.Rollback); !errors.Is(err, sql.ErrTxDone) {
		return err
	}
	return nil
}

func (t Tx) end(ctx context.Context, end func() error) error {
	defer t.cancel()
	defer context.AfterFunc(ctx, t.cancel)()
	return end()
}

// An Ending gives a driver's transaction its Commit and Rollback, of which only the first counts.
type Ending struct {
	// TryCommit checks what the handler left, and commits.
	TryCommit func(ctx context.Context) error
	// Undo follows a commit that failed, or stands in for one.
	Undo  func(ctx context.Context)
	ended bool
}

// Commit rolls back if it fails.
func (e *Ending) Commit(ctx context.Context) error {
	if e.ended {
		return errors.New("store: the transaction is already over")
	}
	e.ended = true
	err := e.TryCommit(ctx)
	if err != nil {
		e.Undo(ctx)
	}
	return err
}

// Rollback does nothing after Commit.
func (e *Ending) Rollback(ctx context.Context) {
	if !e.ended {
		e.ended = true
		e.Undo(ctx)
	}
}
