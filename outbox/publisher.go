package outbox

import (
	"context"
	"errors"
)

// A Publisher sends events to one broker. The broker packages each have one, and package
// brokertest has the contract as a test suite.
//
// The events that it is given have a Key, which is also their first header, [KeyHeader].
type Publisher interface {
	// Check says why the broker could never take the event, as far as that is known without
	// I/O, or returns nil. It is called concurrently, by [Outbox.Add] and by the relay.
	Check(event *Event) error

	// Open returns a connection that outlives ctx. It fails for a mistake in the configuration,
	// and not because the broker is out of reach.
	Open(ctx context.Context) (Connection, error)
}

// A Connection is an open [Publisher].
type Connection interface {
	// Publish sends events that have passed Check, in any order, and reports on each at most
	// once, by its index, as soon as it knows. It is called concurrently, but never for two
	// events with the same topic and record key. It must not change the events.
	//
	// A nil report says that the broker has stored the event durably. An error says:
	//   - from retry.Permanent, that the broker refuses this very event, and not a neighbour;
	//   - with [ErrNoTopic], that the broker has nowhere to put it;
	//   - with store.ErrUnusable, that the connection will never work again, which ends the relay;
	//   - otherwise, that the event may or may not be stored, and is to be sent again.
	//
	// Publish returns when it has reported on all, or soon after ctx ends, and makes no report
	// after that. Its error stands for the events that it has not reported on.
	Publish(ctx context.Context, events []Event, report func(index int, err error)) error

	// Close frees what Open made, and nothing that the Publisher was given.
	Close() error
}

// ErrNoTopic is a broker's answer that it has no such topic, or none that this client may write
// to. A broker that is starting may say so too, so the event is refused only if that lasts.
var ErrNoTopic = errors.New("the broker has no such topic")
