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

// A scanner reads one JSON document. Each method takes a position and returns the one after
// what it read: kept in a field, the position would cost a store and a load for each token.
type scanner struct {
	data  []byte
	depth int
	// decoded backs the last string or number that had to be respelt.
	decoded []byte
}

// broken is the position after a syntax error. Nothing can be read there, so every loop
// ends, and the caller checks once, with endsAt.
const broken = -1

func (s *scanner) reset(data []byte) {
	s.data, s.depth = bytes.TrimPrefix(data, []byte("\uFEFF")), 0
}

// endsAt reports whether what was read up to i is valid and is all of the data.
func (s *scanner) endsAt(i int) bool {
	_, i = s.peek(i)
	return i == len(s.data)
}

// at returns data[i], or zero if there is none.
func at(data []byte, i int) byte {
	if uint(i) < uint(len(data)) {
		return data[i]
	}
	return 0
}

var isSpace = [256]bool{' ': true, '\t': true, '\n': true, '\r': true}

// peek passes white space, and returns the next byte, or zero, with its position.
func (s *scanner) peek(i int) (byte, int) {
	for ; uint(i) < uint(len(s.data)); i++ {
		if c := s.data[i]; c > ' ' || !isSpace[c] {
			return c, i
		}
	}
	return 0, i
}

// open enters the object or array at i, and reports whether it has an item.
func (s *scanner) open(i int, closer byte) (_ int, more bool) {
	if s.depth++; s.depth > MaxDepth {
		return broken, false
	}
	c, i := s.peek(i + 1)
	if c == closer {
		return s.next(i, closer)
	}
	return i, true
}

// next follows an item, and reports whether there is another.
func (s *scanner) next(i int, closer byte) (_ int, more bool) {
	switch c, i := s.peek(i); c {
	case ',':
		return i + 1, true
	case closer:
		s.depth--
		return i + 1, false
	}
	return broken, false
}

// pass reads the byte that must come next, and reports whether it did.
func (s *scanner) pass(i int, want byte) (int, bool) {
	c, i := s.peek(i)
	return i + 1, c == want
}

// name reads a member's name and its colon. The result lasts until the next string or number.
func (s *scanner) name(i int) ([]byte, int) {
	if i, ok := s.pass(i, '"'); ok {
		name, i := s.text(i)
		if i, ok = s.pass(i, ':'); ok {
			return name, i
		}
	}
	return nil, broken
}

// text reads a string from after its opening quote. The result lasts until the next string or number.
func (s *scanner) text(i int) ([]byte, int) {
	if end := plainWords(s.data, i); at(s.data, end) == '"' {
		return s.data[i:end], end + 1
	}
	return s.escapedText(i)
}

const wordSize = 8

// plainWords finds the first quote, backslash or control character from i on. It stops
// short where less than a word is left.
func plainWords(data []byte, i int) int {
	for ; i <= len(data)-wordSize; i += wordSize {
		if found := specials(binary.LittleEndian.Uint64(data[i : i+wordSize])); found != 0 {
			return i + firstOf(found)
		}
	}
	return i
}

// specials has its lowest set bit in the word's first quote, backslash or control character.
func specials(word uint64) uint64 {
	const ones = 0x0101010101010101
	// Each subtraction borrows into the high bit of the first byte that it looks for. With
	// one bit flipped, the quote comes right after the control characters.
	quoteOrControl, backslash := (word^(ones*2))-ones*(' '+1), (word^(ones*'\\'))-ones
	return (quoteOrControl | backslash) &^ word & (ones * 0x80)
}

// firstOf returns the index of the byte that has the lowest set bit.
func firstOf(found uint64) int { return bits.TrailingZeros64(found) >> 3 }

// literal reads true, false or null.
func (s *scanner) literal(i int) ([]byte, int) {
	switch rest := s.data[i:]; {
	case len(rest) >= 4 && (string(rest[:4]) == "true" || string(rest[:4]) == "null"):
		return rest[:4], i + 4
	case len(rest) >= 5 && string(rest[:5]) == "false":
		return rest[:5], i + 5
	}
	return nil, broken
}

// skip checks the next value and passes it.
func (s *scanner) skip(i int) int {
	var more bool
	c, i := s.peek(i)
	switch c {
	case '{':
		for i, more = s.open(i, '}'); more; i, more = s.next(i, '}') {
			_, i = s.name(i)
			i = s.skip(i)
		}
	case '[':
		for i, more = s.open(i, ']'); more; i, more = s.next(i, ']') {
			i = s.skip(i)
		}
	case '"':
		_, i = s.text(i + 1)
	case 't', 'f', 'n':
		_, i = s.literal(i)
	default:
		_, _, i = number(s.data, i)
	}
	return i
}
