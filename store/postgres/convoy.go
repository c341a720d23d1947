package postgres

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/semaphore"

	"github.com/semel-go/semel/store"
)

var errRunAgain = fmt.Errorf("%w: the handlers that shared it will run again, one at a time", store.ErrTxSpoiled)

// A convoy sends the statements of concurrent handlers in one round trip. With one statement
// each, the server sees what it would if they ran in turn. Anything more breaks the convoy up.
type convoy struct {
	conn    *pgx.Conn
	sharing *sharing
	// travelling ends with the context of any statement that is waiting.
	travelling context.Context
	cancel     context.CancelFunc

	mu      sync.Mutex
	waiting []*rider

	// sending is held while the connection is in use. It guards broken, and the riders' outcomes.
	sending sync.Mutex
	broken  error
	// aside is held by a handler that has left the convoy with its connection.
	aside *semaphore.Weighted
}

func newConvoy(conn *pgx.Conn, sharing *sharing) *convoy {
	c := &convoy{conn: conn, sharing: sharing, aside: semaphore.NewWeighted(1)}
	c.travelling, c.cancel = context.WithCancel(context.Background())
	return c
}

// A rider is one handler's place in a convoy.
type rider struct {
	convoy         *convoy
	boarded, aside bool

	query pgx.QueuedQuery
	sent  bool
	tag   pgconn.CommandTag
	err   error
}

// fitsConvoy reports whether an Exec does the same in a batch as by itself.
func fitsConvoy(sql string, arguments []any) bool {
	if len(arguments) > 0 {
		switch arguments[0].(type) {
		case pgx.NamedArgs, pgx.StrictNamedArgs:
		case pgx.QueryExecMode, pgx.QueryRewriter:
			return false
		}
	}
	return staysInTransaction(sql) && changeIn(sql) == ""
}

// convoysSuit reports whether batches are as good as single statements on such connections. A
// tracer wants each statement's own context, and the simple protocol joins their texts.
func convoysSuit(config *pgx.ConnConfig) bool {
	return config.Tracer == nil && config.DefaultQueryExecMode != pgx.QueryExecModeSimpleProtocol
}

func (r *rider) exec(ctx context.Context, sql string, arguments []any) (pgconn.CommandTag, error) {
	c := r.convoy
	if r.boarded || !fitsConvoy(sql, arguments) {
		c.sending.Lock()
		c.sharing.inspect(sql)
		c.sending.Unlock()
		return pgconn.CommandTag{}, c.breakUp()
	}
	r.boarded, r.query = true, pgx.QueuedQuery{SQL: sql, Arguments: arguments}
	defer context.AfterFunc(ctx, c.cancel)()

	c.mu.Lock()
	c.waiting = append(c.waiting, r)
	c.mu.Unlock()
	runtime.Gosched() // lets the handlers that are ready to run board too

	c.sending.Lock()
	defer c.sending.Unlock()
	if !r.sent && c.broken == nil {
		c.send()
	}
	if !r.sent {
		return pgconn.CommandTag{}, cmp.Or(ctx.Err(), c.broken)
	}
	return r.tag, r.err
}

// send runs the waiting statements, up to the first that fails. It is a handler that calls
// it, so an argument that panics while it is encoded counts as a handler's panic.
func (c *convoy) send() {
	c.mu.Lock()
	riders := c.waiting
	c.waiting = make([]*rider, 0, len(riders))
	c.mu.Unlock()

	var batch pgx.Batch
	for _, r := range riders {
		r.query.Fn = r.arrive
		batch.QueuedQueries = append(batch.QueuedQueries, &r.query)
		if c.sharing.before != nil {
			batch.Queue(c.sharing.settings.query).Query(c.compareSettings)
		}
	}
	c.broken = errRunAgain
	if c.conn.SendBatch(c.travelling, &batch).Close() == nil {
		c.broken = nil
	}
	c.broken = cmp.Or(c.sharing.refusal, c.broken)
}

func (c *convoy) compareSettings(rows pgx.Rows) error {
	for rows.Next() {
		c.sharing.compare(rows.RawValues())
	}
	return c.sharing.refusal
}

func (r *rider) arrive(results pgx.BatchResults) error {
	r.tag, r.err = results.Exec()
	r.sent = true
	return r.err
}

// breakUp dooms the transaction. Once it returns, the convoy leaves the connection alone.
func (c *convoy) breakUp() error {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.broken = cmp.Or(c.sharing.refusal, errRunAgain)
	return c.broken
}

// stepAside is for a handler that asks for the connection, on which it could run anything.
// It gets a closed one, and has that to itself until it leaves.
func (r *rider) stepAside() {
	if r.aside {
		return
	}
	c := r.convoy
	_ = c.breakUp()
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	if c.aside.Acquire(ctx, 1) != nil {
		panic(errRunAgain) // The handler that has it may be waiting for this one.
	}
	r.aside = true
	_ = c.conn.Close(ctx)
}

func (r *rider) leave() {
	if r.aside {
		r.convoy.aside.Release(1)
	}
}
