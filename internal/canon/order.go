package canon

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// A member is a span of the encoder's output: its name with its length, and then its value.
type member struct{ start, value, end int }

// nameAt returns the name of the member that starts there.
func nameAt(out []byte, start int) []byte {
	length, size := binary.Uvarint(out[start+1:])
	return out[start+1+size:][:length]
}

// reorder sorts the members that out ends with, by lining them up past its end and
// copying them back. Those with one name keep their order, because parsers disagree
// on which of them counts.
func reorder(out []byte, members []member) []byte {
	start, end := members[0].start, len(out)
	slices.SortFunc(members, func(a, b member) int {
		if order := bytes.Compare(out[a.start:a.value], out[b.start:b.value]); order != 0 {
			return order
		}
		return a.start - b.start
	})
	for _, m := range members {
		out = append(out, out[m.start:m.end]...)
	}
	copy(out[start:], out[end:])
	return out[:end]
}
