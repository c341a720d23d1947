package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/semel-go/semel/internal/outboxdb"
)

// outboxRow is the columns that scanRow reads.
const outboxRow = "id, lane, key, topic, record_key, headers, body, body is null, reason is not null"

// An outboxTable is an outboxdb.Table, and its outboxdb.Session too: with one writer at a time
// IDs commit in their order, and a commit is durable before it is visible.
type outboxTable struct {
	driver *driver
	name   string
	// events and releases are the tables' quoted names.
	events, releases string
}

func (o *outboxTable) Name() string { return o.name }

func (o *outboxTable) Open(context.Context) (outboxdb.Session, error) { return o, nil }

func (o *outboxTable) Read(ctx context.Context, query outboxdb.Query) (page outboxdb.Page, err error) {
	tx, err := o.driver.readers.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return page, explain(err)
	}
	defer tx.Rollback() //nolint:errcheck // nothing was written

	state := "select count, coalesce((select seq from sqlite_sequence where name = ? collate nocase), 0) from " + o.releases
	if err := tx.QueryRowContext(ctx, state, o.name).Scan(&page.Releases, &page.Complete); err != nil {
		return page, explain(err)
	}
	rows, err := tx.QueryContext(ctx, fmt.Sprintf(`select %s from %[2]s r where id > ? and id not in (select value from json_each(?))
		and not exists (select 1 from %[2]s where held_by is not null and lane = r.lane) order by id limit ?`, outboxRow, o.events),
		query.After, jsonArray(query.Skip), query.Rows)
	if err != nil {
		return page, explain(err)
	}
	defer rows.Close()
	for size := 0; size < query.Bytes && rows.Next(); {
		row, err := scanRow(rows)
		if err != nil {
			return page, explain(err)
		}
		page.Rows, size = append(page.Rows, &row), size+row.Size()
	}
	return page, explain(rows.Err())
}

func scanRow(rows *sql.Rows, more ...any) (row outboxdb.Row, err error) {
	var tombstone bool
	columns := []any{&row.ID, &row.Lane, &row.Key, &row.Topic, &row.RecordKey, &row.Headers, &row.Body, &tombstone, &row.HeldBefore}
	if err = rows.Scan(append(columns, more...)...); row.Body == nil && !tombstone {
		row.Body = []byte{} // The driver reads an empty blob as nil.
	}
	return row, err
}

func jsonArray(ids []int64) string {
	text, _ := json.Marshal(append([]int64{}, ids...)) // Numbers can't fail.
	return string(text)
}

func (o *outboxTable) Changed(ctx context.Context, after, releases int64) (changed bool, err error) {
	query := "select count <> ? or exists (select 1 from " + o.events + " where id > ?) from " + o.releases
	err = o.driver.readers.QueryRowContext(ctx, query, releases, after).Scan(&changed)
	return changed, explain(err)
}

func (o *outboxTable) Settle(ctx context.Context, sent []int64, _ int64) error {
	if len(sent) == 0 {
		return nil
	}
	return o.driver.write(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "delete from "+o.events+" where "+amongIDs+" and held_by is null", jsonArray(sent))
		return err
	})
}

const amongIDs = "id in (select value from json_each(?))"

func (o *outboxTable) Hold(ctx context.Context, holds []outboxdb.Hold) (held int, err error) {
	err = o.driver.write(ctx, func(tx *sql.Tx) error {
		for _, hold := range holds {
			n, err := changes(tx.ExecContext(ctx, "update "+o.events+" set held_by = ?, reason = ? where id = ?", string(hold.By), hold.Reason, hold.ID))
			if err != nil {
				return err
			}
			held += n
		}
		return nil
	})
	return held, err
}

func changes(result sql.Result, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	n, err := result.RowsAffected()
	return int(n), err
}

func (o *outboxTable) List(ctx context.Context, after int64, limit int, withReason bool) (listed []outboxdb.Listed, err error) {
	query := "select " + outboxRow + ", added, coalesce(held_by, ''), coalesce(reason, '') from " + o.events + " where id > ?"
	if withReason {
		query += " and reason is not null"
	}
	rows, err := o.driver.readers.QueryContext(ctx, query+" order by id limit ?", after, limit)
	if err != nil {
		return nil, explain(err)
	}
	defer rows.Close()
	for err == nil && rows.Next() {
		var l outboxdb.Listed
		var added int64
		l.Row, err = scanRow(rows, &added, &l.HeldBy, &l.Reason)
		l.Age = max(0, since(added))
		listed = append(listed, l)
	}
	return listed, explain(errors.Join(err, rows.Err()))
}

func (o *outboxTable) Measure(ctx context.Context) (backlog outboxdb.Backlog, err error) {
	query := fmt.Sprintf(`select (select count(*) from %s), (select count(*) from %[1]s where held_by = 'operator'),
		(select added from %[1]s order by id limit 1)`, o.events)
	var oldest sql.NullInt64
	if err = o.driver.readers.QueryRowContext(ctx, query).Scan(&backlog.Rows, &backlog.Refused, &oldest); oldest.Valid {
		backlog.Oldest = max(0, since(oldest.Int64))
	}
	return backlog, explain(err)
}

func (o *outboxTable) Retry(ctx context.Context, ids []int64) (int, error) {
	return o.release(ctx, "update "+o.events+" set held_by = null, reason = null where reason is not null and "+amongIDs, jsonArray(ids))
}

func (o *outboxTable) Discard(ctx context.Context, ids []int64) (int, error) {
	return o.release(ctx, "delete from "+o.events+" where reason is not null and "+amongIDs, jsonArray(ids))
}

func (o *outboxTable) Resume(ctx context.Context) (int, error) {
	return o.release(ctx, "update "+o.events+" set held_by = null where held_by = 'relay'")
}

func (o *outboxTable) release(ctx context.Context, change string, arguments ...any) (released int, err error) {
	err = o.driver.write(ctx, func(tx *sql.Tx) error {
		if released, err = changes(tx.ExecContext(ctx, change, arguments...)); released > 0 {
			_, err = tx.ExecContext(ctx, "update "+o.releases+" set count = count + 1")
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return released, nil
}
