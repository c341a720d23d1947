package canon

import (
	"errors"
	"fmt"
)

// The reasons why [Lookup] has no value. Each continues a sentence about the path.
var (
	ErrNotJSON   = errors.New("can't be read, as the body is not JSON")
	ErrMissing   = errors.New("is missing")
	ErrAmbiguous = errors.New("is ambiguous, as a member on its path appears twice")
	errNull      = fmt.Errorf("%w: it is null", ErrMissing)
	errEmpty     = fmt.Errorf("%w: it is an empty string", ErrMissing)
	errNotScalar = errors.New("is an object or an array, not a string, a number or a boolean")
)

// Lookup returns the value at a path that has passed [CheckPath], as text that
// is never empty. A number has one spelling for each exact value.
func Lookup(data []byte, path string) (string, error) {
	var s scanner
	s.reset(data)
	text, end, err := s.find(0, path)
	if !s.endsAt(end) {
		return "", ErrNotJSON
	}
	return text, err
}

// find reads all of the next value, to see a member that appears twice.
func (s *scanner) find(i int, path string) (text string, end int, err error) {
	if path == "" {
		value, end, err := s.scalar(i)
		return string(value), end, err
	}
	var more bool
	matches := 0
	visit := func(name []byte, i int) int {
		rest, ok := follow(path, name)
		if !ok {
			return s.skip(i)
		}
		matches++
		text, i, err = s.find(i, rest)
		return i
	}
	c, i := s.peek(i)
	switch c {
	case '{':
		for i, more = s.open(i, '}'); more; i, more = s.next(i, '}') {
			i = visit(s.name(i))
		}
	case '[':
		var index indexName
		for i, more = s.open(i, ']'); more; i, more = s.next(i, ']') {
			i = visit(index.next(), i)
		}
	default:
		i = s.skip(i)
	}
	switch matches {
	case 0:
		return "", i, ErrMissing
	case 1:
		return text, i, err
	}
	return "", i, ErrAmbiguous
}

// scalar reads the next value as text, which lasts until the next string or number.
func (s *scanner) scalar(i int) (text []byte, end int, err error) {
	switch c, i := s.peek(i); c {
	case '{', '[':
		end, err = s.skip(i), errNotScalar
	case 'n':
		end, err = s.skip(i), errNull
	case 't', 'f':
		text, end = s.literal(i)
	case '"':
		if text, end = s.text(i + 1); len(text) == 0 {
			err = errEmpty
		}
	default:
		text, end = s.numeral(i)
	}
	return text, end, err
}
