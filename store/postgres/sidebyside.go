package postgres

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"runtime"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/semel-go/semel/store"
)

// Handlers that run side by side send their statements in one round trip. With one statement each,
// the server sees what it would if they ran in turn. Anything more spoils the transaction.

var errRunAgain = fmt.Errorf("%w: the handlers that shared it will run again, one at a time", store.ErrTxSpoiled)

// A pgxTx is a store.PipelinedTx, for handlers that make one Exec.
type pgxTx struct {
	*transaction[pgx.Tx]
	conn *txConn
	// canBatch is the driver's, and group is nil until handlers run side by side.
	canBatch bool
	group    *execGroup
}

func (t *pgxTx) Pipelinable() bool {
	c := t.conn
	fits := t.canBatch && c.calls <= 1 && c.calls == c.batchableCalls
	c.calls, c.batchableCalls = 0, 0
	return fits
}

func (t *pgxTx) Pipelined() (tx pgx.Tx, done func()) {
	if t.group == nil {
		t.group = &execGroup{txConn: t.conn}
		t.group.ctx, t.group.cancel = context.WithCancel(context.Background())
	}
	h := &groupHandle{handle: handle{txConn: t.conn, refuse: t.group.spoil}, group: t.group}
	return h, h.markReturned
}

// canBatch reports whether batches are as good as single statements on such connections. A
// tracer wants each statement's own context, and the simple protocol joins their texts.
func canBatch(config *pgx.ConnConfig) bool {
	return config.Tracer == nil && config.DefaultQueryExecMode != pgx.QueryExecModeSimpleProtocol
}

// batchable reports whether an Exec does the same in a batch as by itself.
func batchable(sql string, arguments []any) bool {
	if len(arguments) > 0 {
		switch arguments[0].(type) {
		case pgx.NamedArgs, pgx.StrictNamedArgs:
		case pgx.QueryExecMode, pgx.QueryRewriter:
			return false
		}
	}
	return staysInTransaction(sql) && changeIn(sql) == ""
}

// An execGroup is the handlers that run side by side in a transaction.
type execGroup struct {
	// sending guards the connection, and the outcomes in the handles.
	sending sync.Mutex
	*txConn
	// ctx ends with the context of any statement that is waiting.
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	waiting []*groupHandle
	// queued counts the statements so far, and events are not written yet.
	queued int
	events []keptEvents
}

// A groupHandle is the pgx.Tx of one of them. Any call but its first Exec is refused.
type groupHandle struct {
	handle
	group *execGroup
	// place counts from one in the order of the statements. The group's mu guards both of these.
	place    int
	returned bool

	query pgx.QueuedQuery
	sent  bool
	tag   pgconn.CommandTag
	err   error
}

func (h *groupHandle) Exec(ctx context.Context, sql string, arguments ...any) (pgconn.CommandTag, error) {
	g := h.group
	if h.closed.Load() {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	if h.query.SQL != "" || !batchable(sql, arguments) {
		g.sending.Lock()
		g.sharing.inspect(sql)
		g.sending.Unlock()
		return pgconn.CommandTag{}, g.spoil()
	}
	h.query = pgx.QueuedQuery{SQL: sql, Arguments: arguments, Fn: h.takeResult}
	defer context.AfterFunc(ctx, g.cancel)()

	g.mu.Lock()
	g.queued++
	g.waiting, h.place = append(g.waiting, h), g.queued
	g.mu.Unlock()
	runtime.Gosched() // lets the handlers that are ready to run join this round trip

	g.sending.Lock()
	defer g.sending.Unlock()
	if !h.sent && g.spoiled == nil {
		g.sendWaiting()
	}
	if !h.sent {
		return pgconn.CommandTag{}, cmp.Or(ctx.Err(), g.spoiled)
	}
	return h.tag, h.err
}

func (h *groupHandle) takeResult(results pgx.BatchResults) error {
	h.tag, h.err = results.Exec()
	h.sent = true
	return h.err
}

// Conn returns a closed connection, as the real one could run anything among the others' statements.
func (h *groupHandle) Conn() *pgx.Conn {
	_ = h.usable()
	return closedConn(h.conn.Config())
}

// sendWaiting runs the waiting statements, up to the first that fails.
func (g *execGroup) sendWaiting() {
	g.mu.Lock()
	handles := g.waiting
	g.waiting = nil
	g.mu.Unlock()

	var batch pgx.Batch
	for _, h := range handles {
		batch.QueuedQueries = append(batch.QueuedQueries, &h.query)
		if g.sharing.before != nil {
			batch.Queue(g.sharing.settings.query).Query(g.compareSettings)
		}
	}
	g.spoiled = errRunAgain // stays if an argument panics while it is encoded
	if err := g.conn.SendBatch(g.ctx, &batch).Close(); err == nil || g.sharing.refusal != nil {
		g.spoiled = g.sharing.refusal
	}
}

func (g *execGroup) compareSettings(rows pgx.Rows) error {
	for rows.Next() {
		g.sharing.compare(rows.RawValues())
	}
	return g.sharing.refusal
}

// spoil returns the reason. From then on the group leaves the connection alone.
func (g *execGroup) spoil() error {
	g.sending.Lock()
	defer g.sending.Unlock()
	g.spoiled = cmp.Or(g.sharing.refusal, errRunAgain)
	return g.spoiled
}

// closedConn returns a connection on which every call fails. pgx makes none without a handshake,
// so it gets one over a pipe.
func closedConn(config *pgx.ConnConfig) *pgx.Conn {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		backend := pgproto3.NewBackend(server, server)
		_, _ = backend.ReceiveStartupMessage()
		backend.Send(&pgproto3.AuthenticationOk{})
		backend.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
		_ = backend.Flush()
	}()
	config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return client, nil }
	// Nothing is left that could refuse it.
	config.Host, config.Fallbacks, config.TLSConfig, config.ConnectTimeout = "/", nil, nil, 0
	config.SSLCertMode, config.ChannelBinding, config.RequireAuth = "", "", ""
	config.AfterNetConnect, config.ValidateConnect, config.AfterConnect = nil, nil, nil
	conn, err := pgx.ConnectConfig(context.Background(), config)
	if err == nil {
		_ = conn.Close(context.Background())
	}
	return conn
}
