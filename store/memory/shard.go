package memory

import (
	"bytes"
	"sync"
	"time"

	"github.com/semel-go/semel/store"
)

// A slot is one stored write. Its times count from the driver's start, which
// leaves data as the one pointer that the garbage collector has to follow.
type slot struct {
	data         []byte
	revision     store.Revision
	written, due time.Duration
}

// entry describes the slot. The zero slot is an absent entry.
func (s slot) entry(id store.ID, now time.Duration) store.Entry {
	if s.revision == 0 {
		return store.Entry{ID: id}
	}
	return store.Entry{
		ID: id, Found: true, Revision: s.revision, Data: s.data,
		Age: max(now-s.written, 0), Due: now >= s.due,
	}
}

func dueAt(now, keep time.Duration) time.Duration {
	if keep >= store.Forever-max(now, 0) {
		return store.Forever
	}
	return now + keep
}

// A shard is a part of the table with a lock of its own.
type shard struct {
	sync.Mutex
	slots map[store.ID]slot
	// earliest is a time before which no slot is due.
	earliest time.Duration
}

func (s *shard) put(id store.ID, next slot) {
	if s.slots == nil {
		s.slots = make(map[store.ID]slot)
	}
	s.slots[id] = next
	s.earliest = min(s.earliest, next.due)
}

// matching copies out the entries under prefix, so that they are used with no lock held.
func (s *shard) matching(prefix []byte, now time.Duration) []store.Entry {
	s.Lock()
	defer s.Unlock()
	var entries []store.Entry
	for id, held := range s.slots {
		if bytes.HasPrefix(id[:], prefix) {
			entries = append(entries, held.entry(id, now))
		}
	}
	return entries
}
