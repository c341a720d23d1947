package memory

import (
	"bytes"
	"sync"
	"time"

	"github.com/semel-go/semel/store"
)

// A shard is a part of the records with a lock of its own.
type shard struct {
	// What every write changes comes first, to be in one cache line.
	sync.Mutex
	// earliest is a time before which no slot is due.
	earliest time.Duration
	table

	_ [8]byte // so that no two shards share a cache line
}

// entry describes id's slot, which is nil if it has none.
func (s *shard) entry(id store.ID, held *slot, now time.Duration) store.Entry {
	if held == nil {
		return store.Entry{ID: id}
	}
	return store.Entry{
		ID: id, Found: true, Revision: held.revision, Data: bytes.Clone(s.data(held)),
		Age: max(now-held.written, 0), Due: now >= held.due,
	}
}

// write stores w in its slot, and returns how many more bytes that takes.
func (s *shard) write(held *slot, w *store.Write, now time.Duration) int {
	growth := len(w.Data) - int(held.size)
	held.revision, held.written, held.due = w.Token, now, store.Forever
	if w.Keep < store.Forever-max(now, 0) {
		held.due = now + w.Keep
	}
	s.earliest = min(s.earliest, held.due)
	s.setData(held, w.Data)
	s.tidy()
	return growth
}

// matching copies out the entries under prefix, so that they are used with no lock held.
func (s *shard) matching(prefix []byte, now time.Duration) []store.Entry {
	s.Lock()
	defer s.Unlock()
	var entries []store.Entry
	for held := range s.all() {
		if bytes.HasPrefix(held.id[:], prefix) {
			entries = append(entries, s.entry(held.id, held, now))
		}
	}
	return entries
}
