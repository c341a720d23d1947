package canon

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A path names a place in a document: member names and array indexes joined by
// dots, as in "items.0.sku". A backslash makes the next character literal.

// wildcard is the step of a pattern that matches every member and element.
const wildcard = "*"

// CheckPattern reports why a path, which may have wildcards, is malformed.
func CheckPattern(path string) error { return check(path, true) }

// CheckPath reports why a path is malformed, or names more than one place.
func CheckPath(path string) error { return check(path, false) }

func check(path string, wildcards bool) error {
	for rest, more := path, true; more; {
		var step string
		step, rest, more = cutStep(rest)
		if err := checkStep(step, wildcards); err != nil {
			return fmt.Errorf("the path %q %w", path, err)
		}
	}
	return nil
}

// checkStep also refuses the look of JSONPath and JSON Pointer, which would
// otherwise be taken for odd member names and never match.
func checkStep(step string, wildcards bool) error {
	const cure = `write it as "items.0.sku", with a backslash before a special character that is part of a name`
	bare := strings.NewReplacer(`\\`, "_", `\[`, "_", `\ `, "_").Replace(step)
	switch {
	case step == "":
		return errors.New("has an empty step: " + cure)
	case strings.HasSuffix(bare, `\`):
		return errors.New("ends in a backslash: " + cure)
	case strings.TrimSpace(bare) != bare:
		return errors.New("has a space around a step: " + cure)
	case bare == "$" || bare[0] == '/' || strings.Contains(bare, "["):
		return errors.New("looks like JSONPath or a JSON Pointer: " + cure)
	case step == wildcard && !wildcards:
		return errors.New("has a wildcard, but must name one value: " + cure)
	}
	return nil
}

// cutStep splits off the first step, which keeps its backslashes.
func cutStep(path string) (step, rest string, more bool) {
	for i := 0; i < len(path); i++ {
		switch path[i] {
		case '\\':
			i++
		case '.':
			return path[:i], path[i+1:], true
		}
	}
	return path, "", false
}

// follow reports whether the first step of path leads to name, and returns the
// steps after it.
func follow(path string, name []byte) (rest string, ok bool) {
	if path == wildcard || strings.HasPrefix(path, wildcard+".") {
		return path[min(len(path), len(wildcard+".")):], true
	}
	for i := 0; i < len(path); i++ {
		switch path[i] {
		case '.':
			return path[i+1:], len(name) == 0
		case '\\':
			i++
		}
		if i == len(path) || len(name) == 0 || name[0] != path[i] {
			return "", false
		}
		name = name[1:]
	}
	return "", len(name) == 0
}

// indexName gives out the names by which a path refers to an array's elements.
type indexName struct {
	index int64
	text  [20]byte
}

func (n *indexName) next() []byte {
	n.index++
	return strconv.AppendInt(n.text[:0], n.index-1, 10)
}
