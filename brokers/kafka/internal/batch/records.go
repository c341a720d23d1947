package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/semel-go/semel/consumer"
)

var errMalformed = errors.New("a record is malformed")

// A Record shares no memory with its batch, so one that waits long doesn't keep
// its neighbours alive. A null key or value is nil.
type Record struct {
	Offset     int64
	Time       time.Time
	Key, Value []byte
	Headers    consumer.Headers
}

// Records yields the committed records from c.From on, and ends after an error,
// which is an [ErrUnreadable]. It holds one decompressed batch at a time.
func (c Chunk) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		aborted := c.aborted
		aborting := map[int64]bool{}
		for rest := header(c.data); len(rest) > 0; rest = rest[rest.size():] {
			h := rest[:rest.size()]
			for ; len(aborted) > 0 && aborted[0].FirstOffset <= h.last(); aborted = aborted[1:] {
				aborting[aborted[0].ProducerID] = true
			}
			producer, control := h.int64(atProducer), h.attributes().Control()
			if !control && h.attributes().Transactional() && aborting[producer] {
				continue
			}
			more := true
			err := h.each(func(r Record) bool {
				if control && isAbortMarker(r) {
					delete(aborting, producer)
				} else if !control && r.Offset >= c.From {
					more = yield(r, nil)
				}
				return more
			})
			if err != nil {
				yield(Record{}, fmt.Errorf("%w at offsets %d to %d: %w", ErrUnreadable, h.first(), h.last(), err))
			}
			if err != nil || !more {
				return
			}
		}
	}
}

// A marker's key is a version and a type, in two bytes each.
func isAbortMarker(r Record) bool { return len(r.Key) >= 4 && r.Key[2] == 0 && r.Key[3] == 0 }

func (h header) each(visit func(Record) bool) error {
	count := h.int32(atCount)
	if count == 0 {
		return nil // emptied by compaction
	}
	data, err := decompress(h.attributes().Compression(), h[headerSize:])
	if err != nil {
		return err
	}
	in := cursor{data: data}
	for previous := h.first() - 1; count > 0; count-- {
		r, ok := h.record(in.bytes())
		if !ok || r.Offset <= previous || r.Offset > h.last() {
			return errMalformed
		}
		if previous = r.Offset; !visit(r) {
			return nil
		}
	}
	if count < 0 || len(in.data) > 0 {
		return errMalformed
	}
	return nil
}

func (h header) record(data []byte) (Record, bool) {
	if len(data) == 0 {
		return Record{}, false
	}
	in := cursor{data: data[1:]} // after the unused attributes
	millis := h.int64(atBaseTime) + in.varint()
	if h.attributes()&logAppendTimed != 0 {
		millis = h.int64(atMaxTime)
	}
	r := Record{Offset: h.first() + in.varint(), Time: time.UnixMilli(millis)}
	key, value := in.bytes(), in.bytes()
	both := append(append(make([]byte, 0, len(key)+len(value)), key...), value...)
	if key != nil {
		r.Key = both[:len(key):len(key)]
	}
	if value != nil {
		r.Value = both[len(key):]
	}
	r.Headers = in.headers()
	return r, !in.bad && len(in.data) == 0
}

// A cursor reads fields in turn, and remembers whether any was bad.
type cursor struct {
	data []byte
	bad  bool
}

func (c *cursor) varint() int64 {
	v, n := binary.Varint(c.data)
	if n <= 0 {
		c.bad = true
		return 0
	}
	c.data = c.data[n:]
	return v
}

// bytes returns nil for a null field or a bad one.
func (c *cursor) bytes() []byte {
	n := c.varint()
	if c.bad = c.bad || n > int64(len(c.data)); c.bad || n < 0 {
		return nil
	}
	field := c.data[:n]
	c.data = c.data[n:]
	return field
}

func (c *cursor) headers() consumer.Headers {
	count := c.varint()
	if c.bad = c.bad || count < 0 || count > int64(len(c.data)/2); c.bad || count == 0 {
		return nil
	}
	all := string(c.data) // one allocation for every name and value
	text := func() (s string, null bool) {
		field := c.bytes()
		end := len(all) - len(c.data)
		return all[end-len(field) : end], field == nil
	}
	headers := make(consumer.Headers, count)
	for i := range headers {
		headers[i].Name, _ = text()
		headers[i].Value, headers[i].Null = text()
	}
	return headers
}
