// Package canon reads JSON for identity: it digests a document whatever its
// member order, spacing and escapes, and finds the values that make a key.
//
// It makes one pass, builds no tree, and never rounds a number or repairs a
// string, because either would make two different payloads look alike.
package canon

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// MaxDepth is the deepest nesting that counts as JSON. It is encoding/json's.
const MaxDepth = 10000

// A scanner reads one JSON document. After a syntax error it sits at the end of
// the data, so every loop ends, and the caller checks once, with complete.
type scanner struct {
	data   []byte
	pos    int
	depth  int
	failed bool
	// decoded backs the last string that had escapes.
	decoded []byte
}

func (s *scanner) reset(data []byte) {
	*s = scanner{data: bytes.TrimPrefix(data, []byte("\uFEFF")), decoded: s.decoded}
}

func (s *scanner) fail() { s.failed, s.pos = true, len(s.data) }

// complete reports whether what was read is valid and is all of the data.
func (s *scanner) complete() bool {
	s.peek()
	return !s.failed && s.pos == len(s.data)
}

// peek passes white space and returns the next byte, or zero at the end.
func (s *scanner) peek() byte {
	for ; s.pos < len(s.data); s.pos++ {
		if c := s.data[s.pos]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

// open enters the object or array at hand, and reports whether it has an item.
func (s *scanner) open(closer byte) bool {
	s.pos++
	if s.depth++; s.depth > MaxDepth {
		s.fail()
		return false
	}
	if s.peek() == closer {
		return s.next(closer)
	}
	return true
}

// next follows an item, and reports whether there is another.
func (s *scanner) next(closer byte) bool {
	switch s.peek() {
	case ',':
		s.pos++
		return true
	case closer:
		s.pos++
		s.depth--
	default:
		s.fail()
	}
	return false
}

// name reads a member's name and its colon. The result lasts until the next string.
func (s *scanner) name() []byte {
	if s.peek() == '"' {
		if name := s.text(); s.peek() == ':' {
			s.pos++
			return name
		}
	}
	s.fail()
	return nil
}

// text reads the string at hand. The result lasts until the next string.
func (s *scanner) text() []byte {
	start := s.pos + 1
	end := plainEnd(s.data, start)
	if end < len(s.data) && s.data[end] == '"' {
		s.pos = end + 1
		return s.data[start:end]
	}
	return s.escapedText(start, end)
}

// plainEnd finds the first quote, backslash or control character from i on,
// eight bytes at a time.
func plainEnd(data []byte, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(data); i += 8 {
		word := binary.LittleEndian.Uint64(data[i:])
		// Each subtraction borrows into the high bit of the first byte that it looks for.
		quote, backslash, control := (word^(ones*'"'))-ones, (word^(ones*'\\'))-ones, word-ones*' '
		if found := (quote | backslash | control) &^ word & highs; found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(data) && data[i] >= ' ' && data[i] != '"' && data[i] != '\\' {
		i++
	}
	return i
}

// literal reads true, false or null.
func (s *scanner) literal() []byte {
	rest := s.data[s.pos:]
	for _, word := range [...]string{"true", "false", "null"} {
		if len(rest) >= len(word) && string(rest[:len(word)]) == word {
			s.pos += len(word)
			return rest[:len(word)]
		}
	}
	s.fail()
	return nil
}

// skip checks the next value and passes it.
func (s *scanner) skip() {
	switch s.peek() {
	case '{':
		for more := s.open('}'); more; more = s.next('}') {
			s.name()
			s.skip()
		}
	case '[':
		for more := s.open(']'); more; more = s.next(']') {
			s.skip()
		}
	case '"':
		s.text()
	case 't', 'f', 'n':
		s.literal()
	default:
		s.number()
	}
}
