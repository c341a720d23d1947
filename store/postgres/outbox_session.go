package postgres

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/semel-go/semel/internal/outboxdb"
)

const (
	// writersEvery is the least time between two looks at pg_locks, which stall the lock manager.
	writersEvery = 50 * time.Millisecond
	// preparedWriter stands for any prepared transaction, as which an open one may go on.
	preparedWriter = "prepared"
)

// An outboxSession is an outboxdb.Session.
//
// It learns that IDs are complete by noting the highest that is committed, and then the
// transactions that are writing to the table. When those have ended, no lower ID can appear.
// Other transactions, however old, delay nothing.
type outboxSession struct {
	*outboxTable
	// origin names the server's run and the table's file, within which an ID means one row.
	origin string

	highest, complete int64
	// pending is complete once none of writers is left.
	pending  int64
	writers  []string
	lookedAt time.Time
}

func (o *outboxTable) Open(ctx context.Context) (outboxdb.Session, error) {
	s := &outboxSession{outboxTable: o}
	err := o.driver.run(ctx,
		call{sql: o.sql.takeID, row: func(row [][]byte) { s.highest, s.origin = decodeInt(row[0]), string(row[1]) }},
		call{sql: o.sql.dropID},
	)
	if err != nil {
		return nil, explain(err)
	}
	return s, nil
}

func (s *outboxSession) Read(ctx context.Context, query outboxdb.Query) (outboxdb.Page, error) {
	var (
		page            outboxdb.Page
		calls           []call
		highest         int64
		writers, origin string
	)
	look := time.Since(s.lookedAt) >= writersEvery
	if look {
		calls = append(calls, call{sql: s.sql.writers, arguments: []argument{intArgument(s.highest)}, row: func(row [][]byte) {
			highest, writers = decodeInt(row[0]), string(row[1])
		}})
	}
	calls = append(calls,
		call{
			sql: s.sql.read,
			arguments: []argument{
				intArgument(query.After), intsArgument(query.Skip), intArgument(int64(query.Rows)), intArgument(int64(query.Bytes)),
			},
			row: func(row [][]byte) { page.Rows = append(page.Rows, new(decodeRow(row))) },
		},
		call{sql: s.sql.state, row: func(row [][]byte) { page.Releases, origin = decodeInt(row[0]), string(row[1]) }},
	)
	if err := s.driver.run(ctx, calls...); err != nil {
		return outboxdb.Page{}, explain(err)
	}
	if origin != s.origin {
		return outboxdb.Page{}, outboxdb.ErrStale
	}

	if look {
		s.highest = max(s.highest, highest)
		s.noteWriters(strings.Fields(writers))
	}
	if n := len(page.Rows); n > 0 {
		s.highest = max(s.highest, page.Rows[n-1].ID)
	}
	page.Complete = s.complete
	return page, nil
}

func (s *outboxSession) noteWriters(writers []string) {
	s.lookedAt = time.Now()
	remains := func(writer string) bool { return writer == preparedWriter || slices.Contains(s.writers, writer) }
	if slices.ContainsFunc(writers, remains) {
		return
	}
	s.complete, s.pending, s.writers = s.pending, s.highest, writers
	if len(writers) == 0 {
		s.complete = s.highest
	}
}

// Changed goes past the driver's settings, which behind a pooler are three statements more.
func (s *outboxSession) Changed(ctx context.Context, after, releases int64) (changed bool, err error) {
	conn, err := s.driver.private.Acquire(ctx)
	if err != nil {
		return false, explain(err)
	}
	defer conn.Release()
	err = pipeline{conn.Conn()}.run(ctx, call{
		sql: s.sql.changed, arguments: []argument{intArgument(after), intArgument(releases), textArgument(s.origin)},
		row: func(row [][]byte) { changed = row[0][0] != 0 },
	})
	return changed && err == nil, explain(err)
}

// Settle returns no rows. So the server never waits for a frozen relay to read while it holds locks.
func (s *outboxSession) Settle(ctx context.Context, sent []int64, read int64) error {
	var calls []call
	if len(sent) > 0 {
		calls = append(calls, call{sql: s.sql.delete, arguments: []argument{intsArgument(sent), textArgument(s.origin)}})
	}
	wrote := true
	if read != 0 {
		calls = append(calls, call{
			sql: s.sql.lock, arguments: []argument{intArgument(read), textArgument(s.origin)},
			count: func(rows int64) { wrote = rows > 0 },
		})
	}
	if err := s.driver.run(ctx, calls...); err != nil {
		return explain(err)
	}
	if !wrote {
		return outboxdb.ErrStale
	}
	return nil
}

func (s *outboxSession) Hold(ctx context.Context, holds []outboxdb.Hold) (held int, err error) {
	ids, holders, reasons := make([]int64, len(holds)), make([]string, len(holds)), make([]string, len(holds))
	for i, hold := range holds {
		ids[i], holders[i], reasons[i] = hold.ID, string(hold.By), hold.Reason
	}
	err = s.driver.run(ctx, call{
		sql: s.sql.hold, arguments: []argument{intsArgument(ids), textsArgument(holders), textsArgument(reasons), textArgument(s.origin)},
		count: func(rows int64) { held = int(rows) },
	})
	return held, explain(err)
}
