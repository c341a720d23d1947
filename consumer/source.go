package consumer

import (
	"context"
	"log/slog"
	"time"

	"github.com/semel-go/semel/store"
)

// A Source connects [Run] to a broker. It fetches and acknowledges, and the engine does the
// rest, retries included. Packages brokers/kafka and brokers/nats have one each. To write
// another, start from examples/queuesource and pass brokers/brokertest. Package
// brokers/letter encodes dead letters and replays, and brokers/offsets tracks what a broker
// with offsets may commit.
//
// For the semel command and [Config.Park], a Source also has the method
//
//	DeadLetters(ctx context.Context, name string) (DeadLetters, error)
type Source interface {
	// Open checks the broker and creates what the subscription needs. It takes no
	// message. Its error names the cause and the cure, and holds no password.
	Open(ctx context.Context, sub Subscription) (Feed, error)
}

// A Subscription is what a consumer asks of its [Source].
type Subscription struct {
	// Name is the consumer's name, and so that of its group or durable consumer.
	Name string
	// Lease is how soon the broker should give up on an instance that has died,
	// within what the broker allows.
	Lease time.Duration
	// DrainTimeout is about the longest that [Partition.Drain] takes.
	DrainTimeout time.Duration
	// MaxInFlight and MaxBytes bound what one instance holds.
	MaxInFlight, MaxBytes int
	// DeadLetters asks the Feed to set up a place for its Put, and to deliver the
	// letters that an operator replays. It is false when letters go elsewhere.
	DeadLetters bool
	// OrderBy is [Config.OrderBy] if that asks for an order. It is nil for the
	// broker's default, and for [Unordered]. Call it through [Selector.Select].
	OrderBy Selector
	// Store holds the consumer's keys, and any lease that the Source needs of its own.
	Store *store.Store
	// SharedKeys reports that instances on other hosts can see the same keys. It is
	// false for a store in memory or in a local file.
	SharedKeys bool
	Logger     *slog.Logger
}

// A Feed is an open subscription.
type Feed interface {
	// Info describes the subscription as it was when opened.
	Info() FeedInfo

	// Run hands messages to in until ctx ends. Then it stops fetching, drains its
	// partitions, flushes their acknowledgements, gives back what is left and
	// returns nil. It rides out outages and reports them to in. On a failure that
	// no retry can mend, it stops in the same way and returns the cause.
	//
	// A message that fails is retried in the engine, and may be held for hours. The Feed
	// keeps the broker from delivering it again meanwhile, as by extending a visibility
	// timeout, until it is acknowledged or its partition has ended.
	Run(ctx context.Context, in Intake) error

	// Sink stores dead letters on the broker. It is called concurrently, also
	// while Run drains.
	Sink

	// Close frees what Open made. It is called once, after Run if that was called.
	Close() error
}

// FeedInfo describes a [Feed].
type FeedInfo struct {
	// System names the kind of broker in logs and traces, such as "kafka".
	System string
	// Horizon is the longest time after which the broker could deliver a message
	// again, or store.Forever.
	Horizon time.Duration
	// HorizonReason names the setting that Horizon follows, for the start-up log.
	HorizonReason string
	// OrderBy gives the ordering key when [Config.OrderBy] doesn't. Nil asks for no order.
	OrderBy Selector
}

// An Intake is the engine as a [Feed] sees it. It is safe for concurrent use. A Feed calls
// Lost, StandBy and Backlog only if its broker has such things to tell.
type Intake interface {
	// Assign starts a flow of messages that has its own back-pressure and can be
	// taken away by itself: a Kafka partition, or a JetStream consumer.
	Assign() Partition
	// Outage reports that the named part of the feed, such as "fetch", is held
	// up by err, or with nil that it works again. The engine logs at a bounded
	// rate, so call it as often as is convenient.
	Outage(part string, err error)
	// Lost reports that the broker dropped about count messages before they were
	// handled. The error names their positions and the cause.
	Lost(count int, err error)
	// StandBy reports that this instance is healthy but takes no messages, and why.
	// An empty reason ends that.
	StandBy(reason string)
	// Backlog reports how many messages wait at the broker for this instance, beyond
	// those that it has delivered. Call it every few seconds.
	Backlog(messages int64)
}

// A Partition takes one flow of messages into the engine.
type Partition interface {
	// Room waits until the partition may take more, and says how many messages
	// and bytes, at least one of each. The last message may cross the byte count.
	// It reserves nothing, and fails only when ctx or the partition ends.
	Room(ctx context.Context) (messages, bytes int, err error)

	// Deliver hands over a message without blocking. One goroutine calls it, in
	// the broker's order. The engine doesn't change the slices in m, and keeps them.
	//
	// The message needs a Topic, and a Position with a Stream and either an Offset or an ID.
	// That must differ for each message, and be the same each time one is delivered: not a
	// receipt handle, or the time of receipt. Run ends if it finds otherwise.
	Deliver(m Message, receipt Receipt)

	// Drain ends the flow. It drops the messages that haven't started, and waits for the
	// running ones. It cancels none, except at the deadline of a shutdown. What is
	// unacknowledged when it returns is the Feed's to give back. A Feed may end several
	// partitions concurrently.
	Drain()

	// Release is a quicker Drain, for a Feed that hands the flow to another instance. It
	// waits a quarter of a second at most. Running messages then finish by themselves, and
	// their keys keep the next owner in order, which needs [Subscription.SharedKeys]. Drain
	// may follow, to wait for them after all.
	Release()
}

// A Receipt settles one delivered message with its broker.
type Receipt interface {
	// Ack says that the message is durably done or dead-lettered. It is called at
	// most once, from any goroutine or from within Deliver, and must not wait for the broker. It may come
	// after Drain has returned, and can then be ignored.
	Ack()
}
