package memory

import (
	"iter"
	"time"

	"github.com/semel-go/semel/store"
)

const (
	pageSlots  = 64
	chunkBytes = 8 << 10
)

// A table holds records in pages and chunks that have no pointers in them, so that
// millions cost the garbage collector next to nothing. The zero table is empty.
type table struct {
	// live counts the bytes of the records, and waste those of earlier ones.
	live, waste int
	// filled is how much of the last chunk is taken.
	filled uint32

	index  index
	pages  []*[pageSlots]slot
	chunks [][]byte
}

// A slot is one stored write, or with no revision a deleted one. Its times count
// from the driver's start.
type slot struct {
	id                 store.ID
	revision           store.Revision
	written, due       time.Duration
	chunk, start, size uint32
}

func (t *table) slot(n uint32) *slot { return &t.pages[n/pageSlots][n%pageSlots] }

func (t *table) data(s *slot) []byte { return t.chunks[s.chunk][s.start:][:s.size] }

// find returns id's slot, or nil.
func (t *table) find(id store.ID) *slot {
	for n := range t.index.candidates(hashOf(&id)) {
		if s := t.slot(n); s.id == id && s.revision != 0 {
			return s
		}
	}
	return nil
}

func (t *table) all() iter.Seq[*slot] {
	return func(yield func(*slot) bool) {
		for n := range uint32(t.index.used) {
			if s := t.slot(n); s.revision != 0 && !yield(s) {
				return
			}
		}
	}
}

// add returns a slot for an ID that has none.
func (t *table) add(id store.ID) *slot {
	n := uint32(t.index.used)
	if n%pageSlots == 0 {
		t.pages = append(t.pages, new([pageSlots]slot))
	}
	t.index.add(cell{hashOf(&id), n})
	s := t.slot(n)
	s.id = id
	return s
}

// setData stores a copy of data. A commit often finds its claim at the end of
// the last chunk, and then leaves no waste.
func (t *table) setData(s *slot, data []byte) {
	size, last := uint32(len(data)), len(t.chunks)-1
	t.live += len(data) - int(s.size)
	switch {
	case int(s.chunk) == last && s.start+s.size == t.filled:
		t.filled = s.start
	case size <= s.size:
		t.waste, s.size = t.waste+int(s.size-size), size
		copy(t.data(s), data)
		return
	default:
		t.waste += int(s.size)
	}
	if room := t.room(); len(data) > room {
		t.chunks = append(t.chunks, make([]byte, max(len(data), chunkBytes)))
		t.waste, t.filled = t.waste+room, 0
	}
	s.chunk, s.start, s.size = uint32(len(t.chunks)-1), t.filled, size
	t.filled += size
	copy(t.data(s), data)
}

func (t *table) room() int {
	if len(t.chunks) == 0 {
		return 0
	}
	return len(t.chunks[len(t.chunks)-1]) - int(t.filled)
}

func (t *table) remove(s *slot) {
	t.live, t.waste = t.live-int(s.size), t.waste+int(s.size)
	s.revision = 0
}

// tidy copies the records to a new table once there is more waste than they take.
// Slots from before are then no longer the table's.
func (t *table) tidy() {
	if t.waste <= t.live+chunkBytes {
		return
	}
	var tidied table
	for old := range t.all() {
		s := tidied.add(old.id)
		s.revision, s.written, s.due = old.revision, old.written, old.due
		tidied.setData(s, t.data(old))
	}
	*t = tidied
}
