package postgres

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/semel-go/semel/internal/outboxdb"
)

// An outboxTable is an outboxdb.Table.
type outboxTable struct {
	driver *driver
	table  table
	sql    outboxStatements
}

// OpenOutbox makes it an outboxdb.Driver.
func (d pgxDriver) OpenOutbox(ctx context.Context, name string, inspect bool) (outboxdb.Table, outboxdb.Insert[pgx.Tx], error) {
	o, err := d.openOutbox(ctx, name, inspect)
	if err != nil {
		return nil, nil, err
	}
	return o, func(ctx context.Context, tx pgx.Tx, rows []outboxdb.Row) error {
		return explainInsert(o.insert(ctx, tx, rows))
	}, nil
}

// OpenOutbox makes it an outboxdb.Driver.
func (d sqlDriver) OpenOutbox(ctx context.Context, name string, inspect bool) (outboxdb.Table, outboxdb.Insert[*sql.Tx], error) {
	o, err := d.openOutbox(ctx, name, inspect)
	if err != nil {
		return nil, nil, err
	}
	statements := outboxdb.NewStatements(o.table.String(), "$%d")
	return o, func(ctx context.Context, tx *sql.Tx, rows []outboxdb.Row) error {
		return explainInsert(statements.Insert(ctx, tx, rows))
	}, nil
}

func (o *outboxTable) insert(ctx context.Context, tx pgx.Tx, rows []outboxdb.Row) error {
	switch h := tx.(type) {
	case *groupHandle:
		return h.keep(o, rows)
	case *handle: // It could as well have run side by side, so this call doesn't count.
		defer func(calls, batchable int) { h.calls, h.batchableCalls = calls, batchable }(h.calls, h.batchableCalls)
	}
	statement, arguments := o.insertion(rows)
	_, err := tx.Exec(ctx, statement, arguments...)
	return err
}

// insertion returns one statement for all the rows.
func (o *outboxTable) insertion(rows []outboxdb.Row) (statement string, arguments []any) {
	if len(rows) == 1 {
		return o.sql.insertOne, rows[0].AppendValues(nil)
	}
	n := len(rows)
	lanes, keys, topics := make([]int64, n), make([]string, n), make([]string, n)
	recordKeys, headers, bodies := make([][]byte, n), make([][]byte, n), make([][]byte, n)
	for i := range rows {
		r := &rows[i]
		lanes[i], keys[i], topics[i], recordKeys[i], headers[i], bodies[i] = r.Lane, r.Key, r.Topic, r.RecordKey, r.Headers, r.Body
	}
	return o.sql.insertMany, []any{lanes, keys, topics, recordKeys, headers, bodies}
}

// explainInsert leaves the error a handler's own, as the transaction and its role are.
func explainInsert(err error) error {
	switch sqlState(err) {
	case codeNotPermitted:
		return fmt.Errorf("%w: grant the transaction's role usage on the schema, and insert on the table", err)
	case "42P01", "3F000":
		return fmt.Errorf("%w: the table is gone, or the transaction is on another database than the store", err)
	}
	return err
}

func (o *outboxTable) Name() string { return o.table.name }

func (o *outboxTable) List(ctx context.Context, after int64, limit int, withReason bool) (rows []outboxdb.Listed, err error) {
	statement := o.sql.listAll
	if withReason {
		statement = o.sql.listFailed
	}
	err = o.driver.run(ctx, call{sql: statement, arguments: []argument{intArgument(after), intArgument(int64(limit))}, row: func(row [][]byte) {
		rows = append(rows, outboxdb.Listed{
			Row: decodeRow(row), Age: decodeMicroseconds(row[8]), HeldBy: outboxdb.Holder(row[9]), Reason: string(row[10]),
		})
	}})
	return rows, explain(err)
}

func decodeRow(row [][]byte) outboxdb.Row {
	return outboxdb.Row{
		ID: decodeInt(row[0]), Lane: decodeInt(row[1]), Key: string(row[2]), Topic: string(row[3]),
		RecordKey: bytes.Clone(row[4]), Headers: bytes.Clone(row[5]), Body: bytes.Clone(row[6]), HeldBefore: row[7][0] != 0,
	}
}

func (o *outboxTable) Measure(ctx context.Context) (backlog outboxdb.Backlog, err error) {
	err = o.driver.run(ctx, call{sql: o.sql.measure, row: func(row [][]byte) {
		backlog = outboxdb.Backlog{Rows: int(decodeInt(row[0])), Refused: int(decodeInt(row[1])), Oldest: decodeMicroseconds(row[2])}
	}})
	return backlog, explain(err)
}

func (o *outboxTable) Retry(ctx context.Context, ids []int64) (int, error) {
	return o.release(ctx, o.sql.retry, intsArgument(ids))
}

func (o *outboxTable) Discard(ctx context.Context, ids []int64) (int, error) {
	return o.release(ctx, o.sql.discard, intsArgument(ids))
}

func (o *outboxTable) Resume(ctx context.Context) (int, error) { return o.release(ctx, o.sql.resume) }

func (o *outboxTable) release(ctx context.Context, statement string, arguments ...argument) (int, error) {
	var released int64
	if err := o.driver.run(ctx, call{sql: statement, arguments: arguments, row: func(row [][]byte) { released = decodeInt(row[0]) }}); err != nil {
		return 0, explain(err)
	}
	return int(released), nil
}

func intsArgument(numbers []int64) argument {
	return argument{pgtype.Int8ArrayOID, appendArray(nil, pgtype.Int8OID, numbers, appendInt[int64])}
}

func textsArgument(texts []string) argument {
	encode := func(b []byte, text string) []byte { return append(b, text...) }
	return argument{pgtype.TextArrayOID, appendArray(nil, pgtype.TextOID, texts, encode)}
}
