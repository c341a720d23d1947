package postgres

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel-go/semel/store/internal/sqlstore"
)

// A sqlSession is the session of a *sql.Tx. Where it can reach a pgx connection underneath, it
// is a pipeline. Otherwise each call is a round trip, with its arguments as text.
type sqlSession struct {
	tx *sql.Tx
	// conn is nil for the caller's own transaction.
	conn *sql.Conn
}

// withPgx calls use, if conn is one of pgx's.
func withPgx(conn *sql.Conn, use func(*pgx.Conn) error) (used bool, err error) {
	if conn == nil {
		return false, nil
	}
	// An error returned through Raw could close conn, and wait for ever for its transaction.
	_ = conn.Raw(func(raw any) error {
		if wrapper, ok := raw.(interface{ Conn() *pgx.Conn }); ok {
			used, err = true, use(wrapper.Conn())
		}
		return nil
	})
	return used, err
}

func (s *sqlSession) run(ctx context.Context, calls ...call) error {
	if used, err := withPgx(s.conn, func(conn *pgx.Conn) error { return pipeline{conn}.run(ctx, calls...) }); used {
		return err
	}
	for _, c := range calls {
		if err := s.runAsText(ctx, c); err != nil {
			return interpret(ctx, err)
		}
	}
	return nil
}

func (s *sqlSession) check() (sure bool, err error) {
	_, err = withPgx(s.conn, func(conn *pgx.Conn) error {
		sure, err = pipeline{conn}.check()
		return err
	})
	return sure, err
}

func (s *sqlSession) exec(ctx context.Context, statements string) error {
	_, err := s.tx.ExecContext(ctx, statements)
	return interpret(ctx, err)
}

// interpret says what the failure of one of our statements shows of the transaction.
func interpret(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, sql.ErrTxDone):
		return sqlstore.ErrEnded
	case err == nil || sqlState(err) != "" || ctx.Err() != nil:
		return err
	}
	if _, network := errors.AsType[net.Error](err); network || errors.Is(err, sqldriver.ErrBadConn) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: %w", errConnectionLost, err)
	}
	// The driver itself refuses to send anything.
	return fmt.Errorf("%w (%w)", sqlstore.ErrRowsOpen, err)
}

func (s *sqlSession) runAsText(ctx context.Context, c call) error {
	arguments, err := asText(c.arguments)
	if err != nil {
		return err
	}
	if c.row == nil {
		result, err := s.tx.ExecContext(ctx, c.sql, arguments...)
		if err != nil || c.count == nil {
			return err
		}
		count, err := result.RowsAffected()
		c.count(count)
		return err
	}

	rows, err := s.tx.QueryContext(ctx, c.sql, arguments...)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	row, targets := make([][]byte, len(columns)), make([]any, len(columns))
	for i := range row {
		targets[i] = &row[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		c.row(row)
	}
	return rows.Err()
}

// A pgtype.Map is costly to make, and not safe for concurrent use.
var (
	types   = pgtype.NewMap()
	typesMu sync.Mutex
)

func asText(arguments []argument) ([]any, error) {
	typesMu.Lock()
	defer typesMu.Unlock()
	texts := make([]any, len(arguments))
	for i, a := range arguments {
		if a.value == nil {
			continue
		}
		if a.oid == pgtype.ByteaOID {
			texts[i] = a.value // which each driver escapes in its own way
			continue
		}
		var value any
		if err := types.Scan(a.oid, pgtype.BinaryFormatCode, a.value, &value); err != nil {
			return nil, err
		}
		text, err := types.Encode(a.oid, pgtype.TextFormatCode, value, nil)
		if err != nil {
			return nil, err
		}
		texts[i] = string(text)
	}
	return texts, nil
}
