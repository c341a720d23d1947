package canon

import (
	"crypto/sha256"
	"encoding/binary"
)

// maxInlineObject bounds what is moved again when each enclosing object is
// sorted, which would otherwise cost the size times the depth.
const maxInlineObject = 512

// An encoder writes a document in a stored format that has one spelling for each meaning:
//
//	string   " length bytes
//	number   # its one spelling ;
//	literal  true, false or null
//	array    [ values ]
//	object   { members }, each a string and a value, sorted by the encoded string
//	         or & and the SHA-256 of that, if it is nested and over maxInlineObject
//
// Its methods append to out, which they pass along as they do the position.
type encoder struct {
	scanner
	reading  reading
	envelope envelope
	// patterns is a stack, with a run for each open object or array.
	patterns []string
	// patterns[active:] say what to ignore in the value at hand.
	active int
}

// A reading is what an encoder takes the outermost object for.
type reading int

const (
	asPlain reading = iota
	// asPlainUnlessVersioned gives up at a specversion, so that documents without one need no search for it.
	asPlainUnlessVersioned
	// asEvent keeps the content of a CloudEvent, and fails on anything else.
	asEvent
)

const encodedVersionName = `"` + string(rune(len(versionName))) + versionName

func (e *encoder) encode(out, document []byte, ignore []string, as reading) (_ []byte, ok bool) {
	e.reset(document)
	e.reading, e.envelope = as, envelope{}
	e.patterns, e.active = append(e.patterns[:0], ignore...), 0
	out, end := e.value(out, 0)
	return out, e.endsAt(end) && (as != asEvent || e.envelope.valid())
}

func (e *encoder) value(out []byte, i int) ([]byte, int) {
	var text []byte
	c, i := e.peek(i)
	switch c {
	case '"':
		return e.quoted(out, i+1)
	case '{':
		return e.object(out, i)
	case '[':
		return e.array(out, i)
	case 't', 'f', 'n':
		text, i = e.literal(i)
		return append(out, text...), i
	}
	text, i = e.numeral(i)
	return append(append(append(out, '#'), text...), ';'), i
}

// quoted encodes a string from after its opening quote.
func (e *encoder) quoted(out []byte, i int) ([]byte, int) {
	text, i := e.text(i)
	return appendSized(append(out, '"'), text), i
}

func appendSized(dst, text []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

func (e *encoder) array(out []byte, i int) ([]byte, int) {
	out = append(out, '[')
	var index indexName
	i, more := e.open(i, ']')
	for ; more; i, more = e.next(i, ']') {
		if e.ignoresAny() {
			out, i, _ = e.unlessIgnored(out, index.next(), i)
		} else {
			out, i = e.value(out, i)
		}
	}
	return append(out, ']'), i
}

// object keeps track of its members, to sort them at its end.
func (e *encoder) object(out []byte, i int) ([]byte, int) {
	members := make([]member, 0, 16)
	start, nested, as := len(out), e.depth > 0, e.reading
	if nested {
		as = asPlain
	}
	out = append(out, '{')
	i, more := e.open(i, '}')
	for ; more; i, more = e.next(i, '}') {
		nameStart, counts := len(out), true
		name, ok := e.pass(i, '"')
		if !ok {
			return out, broken
		}
		out, i = e.quoted(out, name)
		valueStart := len(out)
		switch i, ok = e.pass(i, ':'); {
		case !ok, as == asPlainUnlessVersioned && string(out[nameStart:]) == encodedVersionName:
			return out, broken
		case as == asEvent && !e.isEventContent(nameAt(out, nameStart), i):
			i, counts = e.envelope.read(&e.scanner, nameAt(out, nameStart), i), false
		case e.ignoresAny():
			out, i, counts = e.unlessIgnored(out, nameAt(out, nameStart), i)
		default:
			out, i = e.value(out, i)
		}
		if counts {
			members = append(members, member{nameStart, valueStart, len(out)})
		} else {
			out = out[:nameStart]
		}
	}
	if i == broken {
		return out, broken
	}
	if len(members) > 1 {
		out = reorder(out, members)
	}
	out = append(out, '}')

	if nested && len(out)-start > maxInlineObject {
		sum := sha256.Sum256(out[start:])
		out = append(append(out[:start], '&'), sum[:]...)
	}
	return out, i
}

func (e *encoder) ignoresAny() bool { return e.active < len(e.patterns) }

// unlessIgnored encodes the value with that name, or skips it if a pattern ends there.
func (e *encoder) unlessIgnored(out, name []byte, i int) (_ []byte, end int, counts bool) {
	outer, inner := e.active, len(e.patterns)
	counts = true
	for _, pattern := range e.patterns[outer:] {
		if rest, ok := follow(pattern, name); ok {
			e.patterns, counts = append(e.patterns, rest), counts && rest != ""
		}
	}
	if e.active = inner; counts {
		out, i = e.value(out, i)
	} else {
		i = e.skip(i)
	}
	e.active, e.patterns = outer, e.patterns[:inner]
	return out, i, counts
}
