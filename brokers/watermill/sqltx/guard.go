package sqltx

import (
	"context"
	"database/sql"
	"sync"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
)

// Guard makes a subscriber on db wait for a running handler. Unguarded, it tries
// to commit as soon as it closes or its AckDeadline passes, on the connection that
// the handler is still using.
func Guard(db wmsql.Beginner) wmsql.Beginner { return guard{db} }

type guard struct{ wmsql.Beginner }

func (g guard) BeginTx(ctx context.Context, options *sql.TxOptions) (wmsql.Tx, error) {
	tx, err := g.Beginner.BeginTx(ctx, options)
	if err != nil {
		return nil, err
	}
	return &guardedTx{inner: tx}, nil
}

// A guardedTx is a transaction as the subscriber sees it. The middleware holds
// its lock for the length of an attempt.
type guardedTx struct {
	mu    sync.Mutex
	inner wmsql.Tx
	ended bool
}

func (t *guardedTx) ExecContext(ctx context.Context, query string, args ...any) (wmsql.Result, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.inner.ExecContext(ctx, query, args...)
}

func (t *guardedTx) QueryContext(ctx context.Context, query string, args ...any) (wmsql.Rows, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.inner.QueryContext(ctx, query, args...)
}

func (t *guardedTx) Commit() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.end(t.inner.Commit)
}

func (t *guardedTx) Rollback() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.end(t.inner.Rollback)
}

// end is called with the lock held.
func (t *guardedTx) end(how func() error) error {
	if t.ended {
		return sql.ErrTxDone
	}
	t.ended = true
	return how()
}
