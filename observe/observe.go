// Package observe is the hook through which semel reports what it does. Package
// telemetry implements it with OpenTelemetry.
//
// Every field that could become a metric's attribute is an enumeration or a
// configured name, so none can hold a key, a payload or a raw subject.
package observe

import (
	"context"
	"time"
)

// An Observer is called from many goroutines, on hot paths, and must not block.
type Observer interface {
	// Observe takes one measurement.
	Observe(Event)
	// StartAttempt is called before each run of a handler, which gets the
	// returned context. The returned function is called with the handler's error.
	StartAttempt(context.Context, Attempt) (context.Context, func(error))
}

// A Propagator is an [Observer] that can hand a trace on to an event's receivers.
type Propagator interface {
	// Propagate calls set with each header that continues the trace in the context.
	Propagate(ctx context.Context, set func(name, value string))
}

// Nop is the default Observer. Embed it to implement one method alone.
type Nop struct{}

// Observe does nothing.
func (Nop) Observe(Event) {}

// StartAttempt does nothing.
func (Nop) StartAttempt(ctx context.Context, _ Attempt) (context.Context, func(error)) {
	return ctx, func(error) {}
}

// An Event is one measurement. Its Kind says which other fields are set.
type Event struct {
	Kind Kind
	// Consumer is the consumer's name, or an outbox's table. It is empty for a store's own events.
	Consumer  string
	Outcome   Outcome
	KeyOrigin KeyOrigin
	Count     int
	Duration  time.Duration
	Failed    bool
}

// Kind says what an [Event] measures.
type Kind uint8

// The kinds of [Event].
const (
	// Message is an Outcome for a message whose key came from KeyOrigin. For a
	// duplicate, Duration is the time since the key was done.
	Message Kind = iota + 1
	// InFlight changes the number of messages held by Count, up or down.
	InFlight
	// Transaction is one transaction of Count messages, its Duration and whether it Failed.
	Transaction
	// StoreCall is one round trip for Count records, its Duration and whether it Failed.
	StoreCall
	// LeaseLost is one claim that could not be kept.
	LeaseLost
	// Purge is a batch of Count deleted records, the oldest overdue by Duration.
	Purge
	// Paused changes the number of outages that hold the consumer up by Count.
	Paused
	// Lost is Count messages that the broker dropped before they were handled.
	Lost
	// OutboxBacklog is the Count of events in an outbox, the oldest added Duration ago.
	OutboxBacklog
	// OutboxRefused is the Count of events in an outbox that wait for an operator.
	OutboxRefused
	// OutboxSent is Count events that a broker has acknowledged.
	OutboxSent
	// Lag changes the number of messages that are not finished, at the broker or held, by Count. The
	// oldest of those held was fetched Duration ago. A consumer sends this and the next three every few seconds.
	Lag
	// LanesRetrying changes the number of lanes whose first message will be tried again by Count.
	LanesRetrying
	// LanesParked is the Count of the consumer's lanes that a dead letter has closed, over all its instances.
	LanesParked
	// PausedByOperator changes the number of runs that an operator has paused by Count.
	PausedByOperator
)

// Outcome is what became of one try at a message.
type Outcome uint8

// The outcomes. After Failed, Busy and Snoozed the message is tried again.
const (
	Handled Outcome = iota + 1
	Duplicate
	DeadLetter
	Mismatch
	Failed
	Busy
	Snoozed
	// Filtered is a message that was acknowledged without being identified.
	Filtered
	// Parked is a message that became a dead letter without running, as its lane is closed.
	Parked
)

func (o Outcome) String() string {
	return nameOf(o, "handled", "duplicate", "dead_letter", "mismatch", "failed", "busy", "snoozed", "filtered", "parked")
}

// KeyOrigin says where a message's key came from.
type KeyOrigin uint8

// The origins of a key. The zero value means that there was no key.
const (
	KeyConfigured KeyOrigin = iota + 1
	KeyIdempotencyHeader
	KeyCloudEvent
	KeyNATSMsgID
	KeyWatermillUUID
	KeyPosition
	KeyReplay
)

func (k KeyOrigin) String() string {
	return nameOf(k, "configured", "idempotency_key", "cloudevent", "nats_msg_id", "watermill_uuid", "position", "replay")
}

func nameOf[E ~uint8](value E, names ...string) string {
	if value == 0 || int(value) > len(names) {
		return "none"
	}
	return names[value-1]
}

// An Attempt describes one run of a handler.
type Attempt struct {
	Consumer string
	// System is "kafka", "nats" or "watermill", and empty outside a broker.
	System string
	// Destination is the Kafka topic or the JetStream stream, never a subject.
	Destination string
	// Number counts from one.
	Number int
	// Messages has one carrier for each message that the handler is given.
	Messages []Carrier
}

// A Carrier reads a message's headers, to continue the producer's trace.
type Carrier interface {
	// Get returns the header's value, or "".
	Get(name string) string
}
