package letter

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

// ErrUnreadable marks a record that is foreign, damaged or of a newer format.
// Reading it again won't help.
var ErrUnreadable = consumer.ErrUnreadable

// ErrNotSetUp says that a consumer has no place for dead letters on the broker.
var ErrNotSetUp = errors.New("it has no dead letters set up here: check the name and the broker, or start the consumer once")

const (
	magic = "semel"
	// versionWithID has [consumer.Position.ID] after the verdict, and versionWithLane has
	// [consumer.Letter.Lane] after that. A record is written in the lowest version that
	// holds it, which leaves most readable by older releases.
	firstVersion, versionWithID, versionWithLane = 1, 2, 3
)

// kind keeps a letter from being taken for a replay, which owns other parts.
type kind byte

const (
	kindLetter kind = 'L'
	kindReplay kind = 'R'
)

// index locates and checks the parts of an original.
type index struct {
	offsets []int64
	sum     [sha256.Size]byte
}

// appendVerdict writes all of a letter that is small whatever the message.
func appendVerdict(b []byte, k kind, l *consumer.Letter) []byte {
	m := &l.Message
	version := byte(firstVersion)
	if l.Lane != "" {
		version = versionWithLane
	} else if m.Position.ID != "" {
		version = versionWithID
	}
	b = append(append(b, magic...), version, byte(k))
	b = appendText(appendText(b, l.ID), l.Consumer)
	b = appendText(appendText(b, l.Reason), l.Error)
	b = appendTime(appendInt(b, l.Attempts), l.Time)
	b = appendText(b, m.Position.Stream)
	b = appendInt(appendInt(b, m.Position.Partition), m.Position.Offset)
	b = appendInt(appendTime(b, m.Position.Time), m.Replays)
	b = append(appendBool(b, l.Rekeyed), m.ID[:]...)
	if version >= versionWithID {
		b = appendText(b, m.Position.ID)
	}
	if version >= versionWithLane {
		b = appendText(b, l.Lane)
	}
	return b
}

func appendIndex(b []byte, x index) []byte {
	b = appendInt(b, len(x.offsets))
	if len(x.offsets) == 0 {
		return b
	}
	for _, offset := range x.offsets {
		b = appendInt(b, offset)
	}
	return append(b, x.sum[:]...)
}

// appendOriginal writes what may be of any size. It holds nothing that differs
// between two writes of one letter, so the second overwrites parts with their like.
func appendOriginal(b []byte, m *consumer.Message) []byte {
	b = appendText(appendText(b, m.Topic), m.Key)
	b = appendInt(b, len(m.Headers))
	for _, h := range m.Headers {
		b = appendBool(appendText(appendText(b, h.Name), h.Value), h.Null)
	}
	return appendBytes(appendBytes(b, m.RecordKey), m.Body)
}

// decode reads a record. If it is an index, the letter lacks its original.
func decode(k kind, record []byte) (*consumer.Letter, index, error) {
	rest, ours := bytes.CutPrefix(record, []byte(magic))
	switch {
	case ours && len(rest) > 0 && rest[0] > versionWithLane:
		return nil, index{}, fmt.Errorf("%w: format %d: %w", ErrUnreadable, rest[0], store.ErrNewerFormat)
	case !ours || len(rest) < 2 || rest[0] < firstVersion || kind(rest[1]) != k:
		return nil, index{}, fmt.Errorf("%w: semel did not write it here", ErrUnreadable)
	}

	r := reader{rest: rest[2:]}
	l := &consumer.Letter{
		ID: r.text(), Consumer: r.text(), Reason: consumer.Reason(r.text()), Error: r.text(),
		Attempts: int(r.int()), Time: r.time(),
	}
	m := &l.Message
	m.Position = consumer.Position{Stream: r.text(), Partition: int(r.int()), Offset: r.int(), Time: r.time()}
	m.Replays, l.Rekeyed = int(r.int()), r.bool()
	copy(m.ID[:], r.take(len(m.ID)))
	if rest[0] >= versionWithID {
		m.Position.ID = r.text()
	}
	if rest[0] >= versionWithLane {
		l.Lane = r.text()
	}
	if !IsID(l.ID) {
		r.fail()
	}

	var x index
	for range r.count() {
		x.offsets = append(x.offsets, r.int())
	}
	if len(x.offsets) == 0 {
		return l, x, decodeOriginal(&r, m)
	}
	copy(x.sum[:], r.take(len(x.sum)))
	return l, x, r.end()
}

func decodeOriginal(r *reader, m *consumer.Message) error {
	m.Topic, m.Key = r.text(), r.text()
	for range r.count() {
		m.Headers = append(m.Headers, consumer.HeaderField{Name: r.text(), Value: r.text(), Null: r.bool()})
	}
	m.RecordKey, m.Body = r.bytes(), r.bytes()
	return r.end()
}
