package consumer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// A Message is one delivery from a broker. Each attempt gets its own copy, which
// the handler may change and keep.
type Message struct {
	// Topic is the Kafka topic or the NATS subject.
	Topic string
	// Body is nil for a Kafka tombstone.
	Body    []byte
	Headers Headers
	// RecordKey is Kafka's record key. It names an entity, not an event.
	RecordKey []byte
	Position  Position
	// Replays counts how often the message came back from the dead letters. All
	// the fields above are the original's.
	Replays int
	// Release is set by a Source on the replay of a closed lane's letter. No handler sees one.
	Release *Release

	// Key is the idempotency key. A Source leaves it and the fields below it
	// empty, except to deliver a replay under a new key.
	Key string
	// ID stands for the key in its scope. Pass it downstream as an idempotency key.
	ID store.ID
	// Fence rises with each new holder of the key, so a downstream can refuse a
	// holder that was cut off. It is zero in a transaction, which needs none.
	Fence uint64
	// Attempt counts from one, in this process.
	Attempt int
	// Reclaimed reports an earlier run under a lease that Attempt may not count: one that
	// died, was cut off or cancelled, or failed elsewhere. So unless Attempt is 1 and this
	// is false, the effect may already have happened.
	Reclaimed bool
}

// A Release is what the replay of a letter with a [Letter.Lane] comes to. It asks the
// consumer to run that lane's letters, which it reads from the broker itself.
type Release struct {
	Lane, LetterID string
	Reason         Reason
}

// JSON decodes the body into v, as encoding/json does. It refuses a body that isn't
// UTF-8 or has half of a surrogate pair, where that would make two IDs into one.
// Its error is permanent: returned from a handler, it makes the message a dead
// letter at once.
func (m *Message) JSON(v any) error {
	err := canon.CheckText(m.Body)
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(m.Body, []byte("\uFEFF")), v)
	}
	if err != nil {
		return retry.Permanent(fmt.Errorf("consumer: decode the body: %w", err))
	}
	return nil
}

// Tombstone reports whether m is a Kafka record with a key and no value, which
// says that the entity was deleted.
func (m *Message) Tombstone() bool { return m.Body == nil && m.RecordKey != nil }

// headerOverhead is the memory that a [HeaderField] takes beside its text.
const headerOverhead = 40

// Size is the number of bytes that the message counts for in [Config.MaxBytes]:
// its topic, body, record key and headers, with 40 more for each header.
func (m *Message) Size() int {
	size := len(m.Topic) + len(m.Body) + len(m.RecordKey) + len(m.Position.ID)
	for _, h := range m.Headers {
		size += headerOverhead + len(h.Name) + len(h.Value)
	}
	return size
}

func (m *Message) clone() *Message {
	c := *m
	c.Body, c.RecordKey, c.Headers = bytes.Clone(m.Body), bytes.Clone(m.RecordKey), slices.Clone(m.Headers)
	return &c
}

// A Position is a message's place in its broker.
type Position struct {
	// Stream is the Kafka topic or the JetStream stream.
	Stream string
	// Partition is zero on JetStream.
	Partition int
	// Offset is Kafka's offset or JetStream's stream sequence.
	Offset int64
	// Time is the broker's timestamp. It tells apart two messages that had the
	// same offset, before and after a stream was made again.
	Time time.Time
	// ID is for a broker that has no offsets: whatever it calls the message, unique in
	// Stream and the same on every delivery. It is empty on Kafka and JetStream.
	ID string
}

func (p Position) String() string {
	if p.ID != "" {
		return p.Stream + "/" + p.ID
	}
	return fmt.Sprintf("%s/%d/%d", p.Stream, p.Partition, p.Offset)
}

// Headers are a message's headers. A name may repeat.
type Headers []HeaderField

// A HeaderField is one header. Its name and value may hold any bytes.
type HeaderField struct {
	Name, Value string
	// Null marks a Kafka header that has no value, as opposed to an empty one.
	Null bool
}

// Get returns the value of the first header with that name in any letter case, or "".
func (h Headers) Get(name string) string {
	for _, field := range h {
		if strings.EqualFold(field.Name, name) {
			return field.Value
		}
	}
	return ""
}
