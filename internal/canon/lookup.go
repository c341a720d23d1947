package canon

import (
	"bytes"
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
	text, err := s.find(path)
	if !s.complete() {
		return "", ErrNotJSON
	}
	return text, err
}

// find reads all of the next value, to see a member that appears twice.
func (s *scanner) find(path string) (text string, err error) {
	if path == "" {
		return s.scalar()
	}
	matches := 0
	visit := func(name []byte) {
		if rest, ok := follow(path, name); ok {
			matches++
			text, err = s.find(rest)
		} else {
			s.skip()
		}
	}
	switch s.peek() {
	case '{':
		for more := s.open('}'); more; more = s.next('}') {
			visit(s.name())
		}
	case '[':
		var name indexName
		for i, more := 0, s.open(']'); more; i, more = i+1, s.next(']') {
			visit(name.of(i))
		}
	default:
		s.skip()
	}
	switch matches {
	case 0:
		return "", ErrMissing
	case 1:
		return text, err
	}
	return "", ErrAmbiguous
}

// scalar reads the next value as text.
func (s *scanner) scalar() (string, error) {
	switch s.peek() {
	case '{', '[':
		s.skip()
		return "", errNotScalar
	case 'n':
		s.literal()
		return "", errNull
	case 't', 'f':
		return string(s.literal()), nil
	case '"':
		if text := s.text(); len(text) > 0 {
			return string(text), nil
		}
		return "", errEmpty
	}
	var space [32]byte
	return string(s.appendNumber(space[:0])), nil
}

// CloudEvent returns the source and the id of a structured CloudEvent: an object
// with one specversion, one source and one id, none of them empty.
func CloudEvent(data []byte) (source, id string, ok bool) {
	// Other bodies are spared a pass, unless an escaped letter could hide the name.
	if !bytes.Contains(data, []byte("specversion")) && !hasEscapedLetter(data) {
		return "", "", false
	}
	var s scanner
	if s.reset(data); s.peek() != '{' {
		return "", "", false
	}
	var version string
	found := 0
	for more := s.open('}'); more; more = s.next('}') {
		var attribute *string
		switch string(s.name()) {
		case "specversion":
			attribute = &version
		case "source":
			attribute = &source
		case "id":
			attribute = &id
		default:
			s.skip()
			continue
		}
		*attribute, _ = s.scalar()
		found++
	}
	if !s.complete() || found != 3 || version == "" || source == "" || id == "" {
		return "", "", false
	}
	return source, id, true
}

func hasEscapedLetter(data []byte) bool {
	return bytes.Contains(data, []byte(`\u006`)) || bytes.Contains(data, []byte(`\u007`))
}
