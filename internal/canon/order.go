package canon

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
)

// fewMembers is the most for which an insertion sort, which makes no calls, is the quicker.
const fewMembers = 64

// A member is a span of the encoder's output.
type member struct {
	// rank is the first eight bytes of the encoded name, which settle most comparisons.
	rank       uint64
	start, end int
}

// nameAt returns the name of the member that starts there.
func nameAt(out []byte, start int) []byte {
	length, size := binary.Uvarint(out[start+1:])
	return out[start+1+size:][:length]
}

// ranked returns m with its rank, padded with zeros. It may read a word into the capacity of out.
func (m member) ranked(out []byte) member {
	word := binary.BigEndian.Uint64(out[m.start+1 : m.start+1+wordSize])
	const afterLength = 1<<56 - 1
	length := word >> 56
	m.rank = word &^ (afterLength >> (8 * length))
	return m
}

// reorder sorts the members that out ends with. Those that must move are lined up past
// its end, and copied back.
func reorder(out []byte, members []member) []byte {
	start, end := members[0].start, len(out)
	out = slices.Grow(out, end-start+wordSize)
	sortByName(out, members)

	for len(members) > 0 && members[0].start == start {
		start, members = members[0].end, members[1:]
	}
	for _, m := range members {
		out = appendShort(out, out[m.start:m.end])
	}
	copy(out[start:], out[end:])
	return out[:end]
}

func sortByName(out []byte, members []member) {
	if len(members) > fewMembers {
		for i, m := range members {
			members[i] = m.ranked(out)
		}
		slices.SortFunc(members, func(a, b member) int { return compare(out, a, b) })
		return
	}
	for i, m := range members {
		for m = m.ranked(out); i > 0 && m.rank <= members[i-1].rank; i-- {
			if m.rank == members[i-1].rank && compare(out, m, members[i-1]) > 0 {
				break
			}
			members[i] = members[i-1]
		}
		members[i] = m
	}
}

// compare keeps members with one name in their order, because parsers disagree on which of them counts.
func compare(out []byte, a, b member) int {
	if a.rank != b.rank {
		return cmp.Compare(a.rank, b.rank)
	}
	return cmp.Or(bytes.Compare(nameAt(out, a.start), nameAt(out, b.start)), a.start-b.start)
}
