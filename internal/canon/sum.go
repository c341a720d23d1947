package canon

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sync"
)

// What is hashed is a stored format: the context, a form, and then the raw bytes
// or this encoding of the document.
//
//	string   " length bytes
//	number   # its one spelling ;
//	literal  true, false or null
//	array    [ values ]
//	object   { members }, each a string and a value, sorted by the encoded string
//	         or & and the SHA-256 of that, if it is nested and over maxInlineObject
const (
	formRaw        = 'r'
	formJSON       = 'j'
	formCloudEvent = 'e'

	// maxInlineObject bounds what is moved again when each enclosing object is
	// sorted, which would otherwise cost the size times the depth.
	maxInlineObject = 512
	fewMembers      = 16
	// maxPooledInput keeps the buffers of a rare huge body out of the pool.
	maxPooledInput = 4 << 20
)

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// Sum digests a body, together with some context that is taken as it is.
//
// JSON counts by its meaning, less the places that the ignore patterns name, and
// a structured CloudEvent by its type, subject and data. Anything else counts
// byte for byte, as does JSON with nesting over [MaxDepth] or an exponent of over
// 18 digits.
func Sum(context, body []byte, ignore []string) [sha256.Size]byte {
	e := encoders.Get().(*encoder)
	sum := e.sum(context, body, ignore)
	if len(context)+len(body) <= maxPooledInput {
		e.reset(nil)
		encoders.Put(e)
	}
	return sum
}

type encoder struct {
	scanner
	out []byte
	// event says that the outermost object is a CloudEvent.
	event bool
	// members and patterns are stacks, with a run for each open object or array.
	members  []member
	patterns []string
}

// A member is a span of the encoder's output.
type member struct {
	// rank is the first eight bytes of the encoded name, which settle most comparisons.
	rank                uint64
	start, nameEnd, end int
}

func (e *encoder) sum(context, body []byte, ignore []string) (sum [sha256.Size]byte) {
	e.reset(body)
	e.out = appendText(e.out[:0], context)
	formAt := len(e.out)
	e.out = append(e.out, formJSON)
	if _, _, e.event = CloudEvent(body); e.event {
		e.out[formAt] = formCloudEvent
	}
	e.patterns = append(e.patterns[:0], ignore...)
	if e.value(e.patterns); e.complete() {
		return sha256.Sum256(e.out)
	}

	hash := sha256.New()
	hash.Write(append(e.out[:formAt], formRaw))
	hash.Write(body)
	hash.Sum(sum[:0])
	return sum
}

// value encodes the next value. The patterns are relative to it.
func (e *encoder) value(ignore []string) {
	switch e.peek() {
	case '{':
		e.object(ignore)
	case '[':
		e.array(ignore)
	case '"':
		e.out = appendText(append(e.out, '"'), e.text())
	case 't', 'f', 'n':
		e.out = append(e.out, e.literal()...)
	default:
		e.out = append(e.appendNumber(append(e.out, '#')), ';')
	}
}

func (e *encoder) array(ignore []string) {
	e.out = append(e.out, '[')
	var name indexName
	base := len(e.patterns)
	for i, more := 0, e.open(']'); more; i, more = i+1, e.next(']') {
		if len(ignore) > 0 && e.descend(ignore, name.of(i)) {
			e.skip()
		} else {
			e.value(e.patterns[base:])
		}
		e.patterns = e.patterns[:base]
	}
	e.out = append(e.out, ']')
}

func (e *encoder) object(ignore []string) {
	start, nested := len(e.out), e.depth > 0
	e.out = append(e.out, '{')
	first, base := len(e.members), len(e.patterns)
	for more := e.open('}'); more; more = e.next('}') {
		name := e.name()
		if e.event && !nested && !e.isEventContent(name) || len(ignore) > 0 && e.descend(ignore, name) {
			e.skip()
		} else {
			e.member(name, e.patterns[base:])
		}
		e.patterns = e.patterns[:base]
	}
	e.sort(e.members[first:])
	e.members = e.members[:first]
	e.out = append(e.out, '}')

	if nested && len(e.out)-start > maxInlineObject {
		sum := sha256.Sum256(e.out[start:])
		e.out = append(append(e.out[:start], '&'), sum[:]...)
	}
}

func (e *encoder) member(name []byte, ignore []string) {
	m := member{rank: rankOf(name), start: len(e.out)}
	e.out = appendText(append(e.out, '"'), name)
	m.nameEnd = len(e.out)

	e.value(ignore)
	m.end = len(e.out)
	e.members = append(e.members, m)
}

// rankOf returns the first eight bytes of the encoded name, padded with zeros.
func rankOf(name []byte) uint64 {
	if len(name) < 0x80 && cap(name) >= 8 {
		// Reading on into the document is much quicker than reading back what was just written.
		beyond := ^uint64(0) >> (8 * min(len(name), 8))
		return uint64(len(name))<<56 | (binary.BigEndian.Uint64(name[:8])&^beyond)>>8
	}
	var rank [8 + binary.MaxVarintLen64]byte
	copy(rank[binary.PutUvarint(rank[:], uint64(len(name))):], name)
	return binary.BigEndian.Uint64(rank[:])
}

// descend reports whether a pattern ends at name, and pushes those that go deeper.
func (e *encoder) descend(patterns []string, name []byte) (ignored bool) {
	for _, pattern := range patterns {
		if rest, ok := follow(pattern, name); ok {
			if rest == "" {
				return true
			}
			e.patterns = append(e.patterns, rest)
		}
	}
	return false
}

// isEventContent reports whether the member at hand says what happened, rather
// than how the event travelled. To CloudEvents, null is the same as absent.
func (e *encoder) isEventContent(name []byte) bool {
	switch string(name) {
	case "type", "subject", "data", "data_base64":
		return e.peek() != 'n'
	}
	return false
}

// sort reorders the members at the end of the output. Those with one name stay
// in their order, because parsers disagree on which of them counts.
func (e *encoder) sort(members []member) {
	if len(members) < 2 || e.failed {
		return
	}
	start, end := members[0].start, len(e.out)
	if len(members) > fewMembers {
		slices.SortFunc(members, func(a, b member) int { return e.compare(&a, &b) })
	} else {
		// Most objects are small, and an insertion sort in place makes no calls.
		for i := 1; i < len(members); i++ {
			for j := i; j > 0 && members[j].rank <= members[j-1].rank; j-- {
				if members[j].rank == members[j-1].rank && e.compare(&members[j], &members[j-1]) > 0 {
					break
				}
				members[j], members[j-1] = members[j-1], members[j]
			}
		}
	}
	for _, m := range members {
		e.out = append(e.out, e.out[m.start:m.end]...)
	}
	e.out = append(e.out[:start], e.out[end:]...)
}

func (e *encoder) compare(a, b *member) int {
	if a.rank != b.rank {
		return cmp.Compare(a.rank, b.rank)
	}
	return cmp.Or(bytes.Compare(e.out[a.start:a.nameEnd], e.out[b.start:b.nameEnd]), a.start-b.start)
}

func appendText(dst, text []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}
