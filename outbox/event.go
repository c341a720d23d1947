package outbox

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/outboxdb"
)

// KeyHeader carries an event's key, and is where a consumer looks first for one.
const KeyHeader = "Idempotency-Key"

// An Event is a message to publish.
type Event struct {
	// Topic is the Kafka topic or the NATS subject.
	Topic string
	// RecordKey names the entity that the event is about. Events with the same Topic and
	// RecordKey are sent in order, and those with no RecordKey in any order. On Kafka it
	// picks the partition. NATS has no place for it, so it isn't sent there.
	RecordKey string
	// Body is nil for a Kafka tombstone.
	Body    []byte
	Headers consumer.Headers
	// Key is the idempotency key. Leave it empty for a random one, which is right unless
	// receivers expect a key of yours. Two events must never share one.
	Key string
}

// Size is the number of bytes that the event counts for in [Options.MaxSize].
func (e *Event) Size() int {
	size := len(e.Topic) + len(e.RecordKey) + len(e.Body)
	for _, h := range e.Headers {
		size += len(h.Name) + len(h.Value)
	}
	return size
}

// validate refuses what no broker and no table could take.
func (e *Event) validate() error {
	switch {
	case e.Topic == "":
		return errors.New("it has no Topic")
	case !isText(e.Topic):
		return errors.New("its Topic is not UTF-8, or holds a NUL")
	case !isText(e.Key) || e.Key != strings.TrimSpace(e.Key):
		return errors.New("its Key is not UTF-8, holds a NUL, or starts or ends with a space")
	}
	for _, h := range e.Headers {
		if h.Name == "" {
			return errors.New("a header has no name")
		}
		if carriesKey(h.Name) {
			return fmt.Errorf("the header %q would compete with the event's key; remove it, and set Key if you need your own", h.Name)
		}
	}
	return nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

func carriesKey(header string) bool {
	header = strings.ReplaceAll(header, "_", "-")
	for _, name := range [...]string{KeyHeader, "X-Idempotency-Key", "IdempotencyKey", "Nats-Msg-Id"} {
		if strings.EqualFold(header, name) {
			return true
		}
	}
	return false
}

// keyed returns the event as it travels: with a key, which is also the first of its headers.
func (e Event) keyed() Event {
	if e.Key == "" {
		e.Key = rand.Text()
	}
	const roomForTrace = 2
	headers := make(consumer.Headers, 0, 1+len(e.Headers)+roomForTrace)
	e.Headers = append(append(headers, consumer.HeaderField{Name: KeyHeader, Value: e.Key}), e.Headers...)
	return e
}

// row copies a keyed event, as a store may keep the row until its transaction commits.
func (e *Event) row() outboxdb.Row {
	row := outboxdb.Row{Lane: e.lane(), Key: e.Key, Topic: e.Topic, Headers: encodeHeaders(e.Headers[1:]), Body: bytes.Clone(e.Body)}
	if e.RecordKey != "" {
		row.RecordKey = []byte(e.RecordKey)
	}
	return row
}

// lane is part of the stored format. An event with no record key has a lane to itself.
func (e *Event) lane() int64 {
	var space [128]byte
	name := append(append(append(space[:0], e.Topic...), 0), cmp.Or(e.RecordKey, e.Key)...)
	sum := sha256.Sum256(name)
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// eventIn undoes [Event.row]. After an error the event lacks only its headers.
func eventIn(row *outboxdb.Row) (Event, error) {
	headers, err := decodeHeaders(consumer.Headers{{Name: KeyHeader, Value: row.Key}}, row.Headers)
	return Event{Topic: row.Topic, RecordKey: string(row.RecordKey), Body: row.Body, Headers: headers, Key: row.Key}, err
}
