package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/sqlstore"
)

// statements is the SQL for one table.
type statements struct{ insert, update, read, scan, delete, purge string }

func newStatements(t table) statements {
	const entry = "select id, revision, written, expires, data from {table} "
	return statements{
		insert: t.in("insert into {table} (id, revision, written, expires, data) values (?, ?, ?, ?, ?) on conflict (id) do nothing"),
		update: t.in("update {table} set revision = ?2, written = ?3, expires = ?4, data = ?5 where id = ?1 and revision = ?6"),
		read:   t.in(entry + "where id = ?"),
		scan:   t.in(entry + fmt.Sprint("where id between ? and ? and length(id) = 16 order by id limit ", sqlstore.PageSize)),
		delete: t.in("delete from {table} where id = ? and revision = ?"),
		purge: t.in(`delete from {table} where rowid in (
			select rowid from {table} where expires <= ?1 and substr(data, 1, length(?2)) = ?2 order by expires limit ?3)
			returning expires`),
	}
}

// swap has the write lock, so nothing waits and no context needs watching.
func (s *statements) swap(ctx context.Context, tx *sql.Tx, writes []store.Write) ([]store.Swapped, error) {
	ctx = context.WithoutCancel(ctx)
	now := time.Now().UnixMicro()
	outcomes := make([]store.Swapped, len(writes))
	for i := range writes {
		w := &writes[i]
		landed, err := s.write(ctx, tx, w, now)
		outcomes[i] = store.Swapped{Written: landed, Entry: store.Entry{ID: w.ID, Found: true, Revision: w.Token}}
		if err == nil && !landed {
			outcomes[i].Entry, err = s.readEntry(ctx, tx, w.ID)
		}
		if err != nil {
			return nil, err
		}
	}
	return outcomes, nil
}

func (s *statements) write(ctx context.Context, tx *sql.Tx, w *store.Write, now int64) (landed bool, err error) {
	query, arguments := s.update, []any{w.ID[:], int64(w.Token), now, nil, w.Data, int64(w.Expect)}
	if w.Keep != store.Forever {
		arguments[3] = now + w.Keep.Microseconds() + 1
	}
	if w.Expect == 0 {
		query, arguments = s.insert, arguments[:5]
	}
	result, err := tx.ExecContext(ctx, query, arguments...)
	if err != nil {
		return false, err
	}
	changed, err := result.RowsAffected()
	return changed == 1, err
}

func (s *statements) readEntry(ctx context.Context, tx *sql.Tx, id store.ID) (store.Entry, error) {
	entry, err := scanEntry(tx.QueryRowContext(ctx, s.read, id[:]).Scan)
	if errors.Is(err, sql.ErrNoRows) {
		return store.Entry{ID: id}, nil
	}
	return entry, err
}

func scanEntry(scan func(...any) error) (store.Entry, error) {
	var (
		id, data          []byte
		revision, written int64
		expires           sql.NullInt64
	)
	if err := scan(&id, &revision, &written, &expires, &data); err != nil {
		return store.Entry{}, err
	}
	return store.Entry{
		ID: store.ID(id), Found: true, Revision: store.Revision(revision), Data: data,
		Age: max(0, since(written)), Due: expires.Valid && since(expires.Int64) >= 0,
	}, nil
}

func since(microseconds int64) time.Duration {
	return time.Duration(time.Now().UnixMicro()-microseconds) * time.Microsecond
}
