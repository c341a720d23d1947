package postgres

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/semel-go/semel/store"
)

// A runner makes calls in one transaction, under our settings.
type runner func(ctx context.Context, calls ...call) error

// A swap is a batch of writes on its way to their outcomes.
type swap struct {
	sql      *statements
	writes   []store.Write
	outcomes []store.Swapped
	// unread lists the losers whose stored entries are still to be read.
	unread []int
	// encoded is the memory of its arguments.
	encoded *[]byte
}

var spareBuffers = sync.Pool{New: func() any { return new([]byte) }}

// recycle follows the last use of the swap's calls.
func (s *swap) recycle() {
	*s.encoded = (*s.encoded)[:0]
	spareBuffers.Put(s.encoded)
}

// newSwap presumes that every write lands, as the server reports only those that don't.
func newSwap(sql *statements, writes []store.Write) *swap {
	s := &swap{sql: sql, writes: writes, outcomes: make([]store.Swapped, len(writes)), encoded: spareBuffers.Get().(*[]byte)}
	for i, w := range writes {
		s.outcomes[i] = store.Swapped{Written: true, Entry: store.Entry{ID: w.ID, Found: true, Revision: w.Token}}
	}
	return s
}

// calls returns the statements for the writes that haven't failed. Inserts go first: an update
// never waits for an uncommitted insert, so with both in ID order two swaps can't deadlock.
func (s *swap) calls() []call {
	inserts, updates := make([]*store.Write, 0, len(s.writes)), make([]*store.Write, 0, len(s.writes))
	for i := range s.writes {
		switch w := &s.writes[i]; {
		case s.outcomes[i].Err != nil:
		case w.Expect == 0:
			inserts = append(inserts, w)
		default:
			updates = append(updates, w)
		}
	}
	calls := s.appendCall(nil, s.sql.insertOne, s.sql.insertMany, insertColumns, inserts)
	return s.appendCall(calls, s.sql.updateOne, s.sql.updateMany, updateColumns, updates)
}

func (s *swap) appendCall(calls []call, one, many string, columns []column, writes []*store.Write) []call {
	if len(writes) == 0 {
		return calls
	}
	var arguments []argument
	arguments, *s.encoded = writeArguments(*s.encoded, columns, writes)
	if len(writes) == 1 {
		return append(calls, call{sql: one, arguments: arguments, count: func(rows int64) {
			if rows == 0 {
				s.lose(store.Entry{ID: writes[0].ID, Revision: writes[0].Expect})
			}
		}})
	}
	return append(calls, call{sql: many, arguments: arguments, row: func(row [][]byte) {
		s.lose(decodeEntry(row))
	}})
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
	if len(s.unread) == 0 {
		return s.outcomes, nil
	}
	ids := make([]store.ID, len(s.unread))
	for n, i := range s.unread {
		ids[n] = s.writes[i].ID
	}
	entries, err := s.sql.readEntries(ctx, run, ids)
	if err != nil {
		return nil, err
	}
	for n, i := range s.unread {
		s.outcomes[i].Entry = entries[n]
	}
	return s.outcomes, nil
}

func (sql *statements) readEntries(ctx context.Context, run runner, ids []store.ID) ([]store.Entry, error) {
	found := make(map[store.ID]store.Entry)
	err := run(ctx, call{sql: sql.read, arguments: []argument{idsArgument(ids)}, row: func(row [][]byte) {
		found[store.ID(row[0])] = decodeEntry(row)
	}})
	if err != nil {
		return nil, err
	}
	entries := make([]store.Entry, len(ids))
	for i, id := range ids {
		entries[i] = found[id]
		entries[i].ID = id
	}
	return entries, nil
}
