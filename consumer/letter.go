package consumer

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/fnv"
	"iter"
	"time"
)

// A Letter is a message that could not be handled, with the reason.
type Letter struct {
	// ID is 20 hexadecimal digits that come from the message's position and its
	// replay count, so a letter that is written twice has one ID.
	ID string
	// Consumer is the consumer's name.
	Consumer string
	// Message is the whole original. Of the fields that the engine fills, Key and
	// ID are set, unless the message had no key.
	Message Message
	// Rekeyed reports that Message.Key was given by a replay, not read from the
	// message, so a further replay must carry it too.
	Rekeyed bool
	// Lane names the lane that the letter closed, or was parked in, under [Config.Park].
	// It is a hash of the ordering key, and empty in any other letter.
	Lane   string
	Reason Reason
	// Error is the text of the last error: any bytes, cut to 4 KiB.
	Error    string
	Attempts int
	Time     time.Time
}

// Reason says why a message became a dead letter.
type Reason string

// The reasons for a dead letter.
const (
	// ReasonPermanent is an error that the handler marked as permanent.
	ReasonPermanent Reason = "permanent"
	// ReasonExhausted is a failure on every attempt.
	ReasonExhausted Reason = "exhausted"
	// ReasonMismatch is a key that was already done with another payload.
	ReasonMismatch Reason = "mismatch"
	// ReasonNoKey is a key, scope or tenant that was missing or ambiguous.
	ReasonNoKey Reason = "no_key"
	// ReasonNoRoute is a message that no route fits, or on which Config.Filter panicked.
	ReasonNoRoute Reason = "no_route"
	// ReasonCrashLoop is a message during which the process died again and again.
	ReasonCrashLoop Reason = "crash_loop"
	// ReasonParked is a message that didn't run, as an earlier one in its lane is a dead letter.
	ReasonParked Reason = "parked"
	// ReasonUnreadable is something on the consumer's replay topic that is not a replay.
	ReasonUnreadable Reason = "unreadable"
)

// A Sink stores dead letters.
type Sink interface {
	// Put returns nil only once the letter is durable. It is tried again after an
	// error, unless that is marked with retry.Permanent, which ends [Run].
	Put(ctx context.Context, letter *Letter) error
}

// Halt is a [Config.DeadLetter] for those who may never skip a message: Run ends
// at the failed one with [ErrHalted], and leaves it unacknowledged.
var Halt Sink = halt{}

// ErrHalted is why [Run] ends under [Halt].
var ErrHalted = errors.New("consumer: halted at a failed message")

type halt struct{}

func (halt) Put(_ context.Context, l *Letter) error {
	return fmt.Errorf("%w: %v (%s): %q", ErrHalted, l.Message.Position, l.Reason, l.Error)
}

// ErrUnreadable marks a stored letter that is foreign, damaged or of a newer format.
// Reading it again won't help.
var ErrUnreadable = errors.New("unreadable dead letter")

// DeadLetters is one consumer's dead letters, as an operator sees them. Each
// broker's Source opens it with a DeadLetters method, which creates nothing.
type DeadLetters interface {
	// List yields once each letter that was waiting when it began, roughly oldest
	// first, in memory that doesn't grow with their bodies. The loop may call the
	// other methods. After an [ErrUnreadable] for one letter it carries on.
	List(ctx context.Context) iter.Seq2[*Letter, error]

	// Replay sends listed letters back to their consumer, and no other reader,
	// and then removes them. Repeating it after an interruption doubles nothing.
	// It refuses a mismatch that has not been through [Letter.Rekey].
	// A letter that has a Lane is sent as a [Release] instead, and stays until it has run.
	Replay(ctx context.Context, letters []*Letter) error

	// Discard removes listed letters for good.
	Discard(ctx context.Context, letters []*Letter) error

	Close() error
}

// Rekey makes a replay of the letter run under key, as new work.
func (l *Letter) Rekey(key string) {
	l.Message.Key, l.Rekeyed = key, true
}

// lasting returns the position by what no redelivery changes: its ID alone, if it has one.
func (p Position) lasting() Position {
	if p.ID == "" {
		return p
	}
	return Position{Stream: composite(p.Stream, p.ID), Partition: -1, Time: time.Unix(0, 0)}
}

// letterID derives a letter's ID from what no redelivery changes.
func letterID(m *Message) string {
	p := m.Position.lasting()
	sum := sha256.Sum256(fmt.Appendf(nil, "%d/%d/%d/%d/%s", m.Replays, p.Partition, p.Offset, p.Time.UnixNano(), p.Stream))
	return hex.EncodeToString(sum[:10])
}

// deliveryOf stands for the same things as letterID, in the 64 bits that tell one
// key's deliveries apart. Records hold it, so it must not change.
func deliveryOf(m *Message) uint64 {
	var space [96]byte
	b, p := space[:0], m.Position.lasting()
	for _, n := range [...]int64{int64(m.Replays), int64(p.Partition), p.Offset, p.Time.UnixNano()} {
		b = binary.AppendVarint(b, n)
	}
	hash := fnv.New64a()
	hash.Write(append(b, p.Stream...))
	return max(hash.Sum64(), 1)
}
