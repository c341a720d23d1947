package memory

import (
	"hash/maphash"
	"iter"

	"github.com/semel-go/semel/store"
)

// An index is a hash table from IDs to the numbers of their slots. It stores no
// IDs, so a lookup reads one cache line where a map would read several.
type index struct {
	used  int
	cells []cell
}

// A cell is free while its hash is zero.
type cell struct{ hash, slot uint32 }

var seed = maphash.MakeSeed()

func hashOf(id *store.ID) uint32 { return max(uint32(maphash.Bytes(seed, id[:])), 1) }

// candidates yields the slots whose IDs have that hash.
func (x *index) candidates(hash uint32) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		mask := uint32(len(x.cells) - 1)
		for i := hash; x.used > 0 && x.cells[i&mask].hash != 0; i++ {
			if c := x.cells[i&mask]; c.hash == hash && !yield(c.slot) {
				return
			}
		}
	}
}

func (x *index) add(c cell) {
	if 4*x.used >= 3*len(x.cells) {
		old := x.cells
		*x = index{cells: make([]cell, max(2*len(old), 64))}
		for _, c := range old {
			if c.hash != 0 {
				x.add(c)
			}
		}
	}
	i, mask := c.hash, uint32(len(x.cells)-1)
	for x.cells[i&mask].hash != 0 {
		i++
	}
	x.cells[i&mask] = c
	x.used++
}
