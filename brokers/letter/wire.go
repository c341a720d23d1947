package letter

import (
	"encoding/binary"
	"fmt"
	"time"
)

func appendInt[T int | int64](b []byte, n T) []byte { return binary.AppendVarint(b, int64(n)) }

func appendText[T ~string | []byte](b []byte, text T) []byte {
	return append(appendInt(b, len(text)), text...)
}

// appendBytes keeps nil apart from empty: on Kafka only the first is a tombstone.
func appendBytes(b, data []byte) []byte { return appendText(appendBool(b, data == nil), data) }

func appendBool(b []byte, set bool) []byte {
	if set {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendTime(b []byte, t time.Time) []byte {
	return appendInt(appendInt(b, t.Unix()), t.Nanosecond())
}

// A reader undoes the append functions. After a failure it yields zero values,
// and end reports it.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) fail() { r.rest, r.failed = nil, true }

func (r *reader) end() error {
	if r.failed || len(r.rest) > 0 {
		return fmt.Errorf("%w: the record is damaged", ErrUnreadable)
	}
	return nil
}

func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.fail()
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) int() int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// count reads a number of items that each take at least a byte.
func (r *reader) count() int {
	n := r.int()
	if n < 0 || n > int64(len(r.rest)) {
		r.fail()
		return 0
	}
	return int(n)
}

func (r *reader) text() string { return string(r.take(r.count())) }

func (r *reader) bool() bool { return string(r.take(1)) == "\x01" }

func (r *reader) time() time.Time { return time.Unix(r.int(), r.int()).UTC() }

func (r *reader) bytes() []byte {
	isNil, data := r.bool(), r.take(r.count())
	if isNil {
		return nil
	}
	return data
}
