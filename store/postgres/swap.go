package postgres

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/semel-go/semel/store"
)

// A runner makes calls in one transaction, under our settings.
type runner func(ctx context.Context, calls ...call) error

// A swap is a batch of writes on its way to their outcomes.
type swap struct {
	driver   *driver
	writes   []store.Write
	outcomes []store.Swapped
	// unread lists the losers whose stored entries are still to be read.
	unread []int
	// server is where the losers' entries were read.
	server primary
}

// newSwap presumes that every write lands, as the server reports only those that don't.
func newSwap(d *driver, writes []store.Write) *swap {
	s := &swap{driver: d, writes: writes, outcomes: make([]store.Swapped, len(writes))}
	for i, w := range writes {
		s.outcomes[i] = store.Swapped{Written: true, Entry: store.Entry{ID: w.ID, Found: true, Revision: w.Token}}
	}
	return s
}

// calls returns the statements for the writes that haven't failed. Inserts go first: an update
// never waits for an uncommitted insert, so with both in ID order two swaps can't deadlock.
func (s *swap) calls() []call {
	sql := &s.driver.sql
	calls := s.appendCall(nil, sql.insertOne, sql.insertMany, insertColumns, true)
	return s.appendCall(calls, sql.updateOne, sql.updateMany, updateColumns, false)
}

func (s *swap) appendCall(calls []call, one, many string, columns []column, inserts bool) []call {
	var chosen []*store.Write
	for i := range s.writes {
		if w := &s.writes[i]; s.outcomes[i].Err == nil && (w.Expect == 0) == inserts {
			chosen = append(chosen, w)
		}
	}
	if len(chosen) == 0 {
		return calls
	}
	c := call{sql: many, arguments: writeArguments(columns, chosen)}
	if w := chosen[0]; len(chosen) == 1 {
		c.sql, c.count = one, func(rows int64) {
			if rows == 0 {
				s.lose(store.Entry{ID: w.ID, Revision: w.Expect})
			}
		}
	} else {
		c.row = func(row [][]byte) {
			s.server = primary(row[4])
			s.lose(decodeEntry(row))
		}
	}
	return append(calls, c)
}

// lose records that a write didn't land. If the entry is the very one that it expected, the
// statement didn't see the winner, and a later one has to.
func (s *swap) lose(stored store.Entry) {
	i := s.index(stored.ID)
	s.outcomes[i] = store.Swapped{Entry: stored}
	if stored.Revision == s.writes[i].Expect {
		s.unread = append(s.unread, i)
	}
}

func (s *swap) index(id store.ID) int {
	i, _ := slices.BinarySearchFunc(s.writes, id, func(w store.Write, id store.ID) int {
		return bytes.Compare(w.ID[:], id[:])
	})
	return i
}

// finish returns the outcomes, once the calls have succeeded.
func (s *swap) finish(ctx context.Context, run runner) ([]store.Swapped, error) {
	if err := s.readWinners(ctx, run); err != nil {
		return nil, err
	}
	if err := s.driver.awaitStandby(ctx, s.server); err != nil {
		return nil, err
	}
	return s.outcomes, nil
}

func (s *swap) readWinners(ctx context.Context, run runner) error {
	if len(s.unread) == 0 {
		return nil
	}
	ids := make([]store.ID, len(s.unread))
	for n, i := range s.unread {
		ids[n] = s.writes[i].ID
	}
	entries, server, err := s.driver.sql.readEntries(ctx, run, ids)
	if err != nil {
		return err
	}
	for n, i := range s.unread {
		s.outcomes[i].Entry = entries[n]
	}
	s.server = cmp.Or(s.server, server)
	return nil
}

func (sql *statements) readEntries(ctx context.Context, run runner, ids []store.ID) ([]store.Entry, primary, error) {
	var server primary
	found := make(map[store.ID]store.Entry)
	err := run(ctx, call{sql: sql.read, arguments: []argument{idsArgument(ids)}, row: func(row [][]byte) {
		found[store.ID(row[0])], server = decodeEntry(row), primary(row[4])
	}})
	if err != nil {
		return nil, "", err
	}
	entries := make([]store.Entry, len(ids))
	for i, id := range ids {
		entries[i] = found[id]
		entries[i].ID = id
	}
	return entries, server, nil
}
