package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel-go/semel/store/internal/sqlstore"
)

// A call is one statement to run.
type call struct {
	sql       string
	arguments []argument
	// setsRole marks a call without which the ones after it may not even be prepared.
	setsRole bool
	// row, if set, gets each row in binary, valid until it returns.
	row func(columns [][]byte)
	// count, if set, gets the number of rows that were written or selected.
	count func(rows int64)
}

// A session is a connection as our statements need it.
type session interface {
	// run makes the calls in order, up to the first that fails.
	run(ctx context.Context, calls ...call) error
	// check sends nothing. It fails if the transaction is known to be spoiled or lost, and is
	// sure if it is known to be the one that we began.
	check() (sure bool, err error)
}

// A pipeline is a session that sends all its calls in one round trip.
type pipeline struct{ conn *pgx.Conn }

var allBinary = []int16{pgtype.BinaryFormatCode}

func (p pipeline) run(ctx context.Context, calls ...call) error {
	if p.conn.PgConn().IsBusy() {
		return sqlstore.ErrRowsOpen
	}
	err := p.send(ctx, calls)
	if code := sqlState(err); code == codeNoSuchStatement || code == codeReadOnly {
		// The session was reset under us, or its server is no longer the primary.
		_ = p.conn.Close(ctx)
	}
	if err != nil && p.conn.IsClosed() && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", errConnectionLost, err)
	}
	return err
}

func (p pipeline) send(ctx context.Context, calls []call) error {
	direct, err := p.direct(ctx)
	if err != nil {
		return err
	}

	var batch pgconn.Batch
	state := stateOf(p.conn.PgConn())
	for i, c := range calls {
		values := make([][]byte, len(c.arguments))
		for n, a := range c.arguments {
			values[n] = a.value
		}
		if !direct {
			batch.ExecParams(c.sql, values, nil, allBinary, allBinary)
			continue
		}
		prepared, err := p.conn.Prepare(ctx, c.sql, c.sql)
		if err != nil {
			return err
		}
		state.prepared[c.sql] = true
		batch.ExecStatement(prepared, values, allBinary, allBinary)
		if rest := calls[i+1:]; c.setsRole && slices.ContainsFunc(rest, state.unprepared) {
			if err := p.exchange(ctx, &batch, calls[:i+1]); err != nil {
				return err
			}
			return p.send(ctx, rest)
		}
	}
	return p.exchange(ctx, &batch, calls)
}

func (p pipeline) exchange(ctx context.Context, batch *pgconn.Batch, calls []call) error {
	results := p.conn.PgConn().ExecBatch(ctx, batch)
	for i := 0; i < len(calls) && results.NextResult(); i++ {
		if err := calls[i].read(results.ResultReader()); err != nil {
			return cmp.Or(results.Close(), err)
		}
	}
	return results.Close()
}

func (c *call) read(result *pgconn.ResultReader) error {
	for c.row != nil && result.NextRow() {
		c.row(result.Values())
	}
	tag, err := result.Close()
	if err == nil && c.count != nil {
		c.count(tag.RowsAffected())
	}
	return err
}

func (p pipeline) check() (sure bool, err error) {
	conn := p.conn.PgConn()
	switch {
	case conn.IsClosed():
		return false, errConnectionLost
	case conn.IsBusy():
		return false, sqlstore.ErrRowsOpen
	case conn.TxStatus() == 'E':
		return false, sqlstore.ErrAborted
	case conn.TxStatus() != 'T':
		return false, sqlstore.ErrEnded
	}
	return conn.ParameterStatus(txMarker) == "on", nil
}

// direct reports whether the connection keeps one server session to itself. Behind a pooler it doesn't,
// so prepared statements and settings don't last. A pooler gives itself away by making up the
// process ID that it tells its client.
func (p pipeline) direct(ctx context.Context) (bool, error) {
	state := stateOf(p.conn.PgConn())
	if state.probed {
		return state.direct, nil
	}
	var pid uint32
	if err := p.conn.QueryRow(ctx, "select pg_backend_pid()", pgx.QueryExecModeExec).Scan(&pid); err != nil {
		return false, err
	}
	state.probed, state.direct = true, pid == p.conn.PgConn().PID()
	return state.direct, nil
}

// A connState is what we know of a connection.
type connState struct {
	// direct is known once probed is set.
	probed, direct bool
	prepared       map[string]bool
	// notReplicated is set when the server warns that a commit didn't reach the standby.
	notReplicated bool
}

func stateOf(conn *pgconn.PgConn) *connState {
	const key = "semel"
	state, known := conn.CustomData()[key].(*connState)
	if !known {
		state = &connState{prepared: map[string]bool{}}
		conn.CustomData()[key] = state
	}
	return state
}

func (s *connState) unprepared(c call) bool { return !s.prepared[c.sql] }

func sqlState(err error) string {
	if refusal, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return refusal.SQLState()
	}
	return ""
}
