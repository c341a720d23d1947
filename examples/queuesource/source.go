package main

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/examples/queuesource/queue"
	"github.com/semel-go/semel/store"
)

// A source is a [consumer.Source] for one queue.
type source struct {
	broker *queue.Broker
	name   string
}

func (s source) Open(_ context.Context, sub consumer.Subscription) (consumer.Feed, error) {
	return &feed{s.broker.Queue(s.name), sub, s.lettersOf(sub.Name, sub.DeadLetters)}, nil
}

// A feed gets its Put and its Close from its letters.
type feed struct {
	queue *queue.Queue
	sub   consumer.Subscription
	letters
}

// Info has no OrderBy, since the queue keeps no order.
func (f *feed) Info() consumer.FeedInfo {
	return consumer.FeedInfo{System: "queue", Horizon: store.Forever, HorizonReason: "the queue keeps messages until they are deleted"}
}

func (f *feed) Run(ctx context.Context, in consumer.Intake) error {
	var tasks sync.WaitGroup
	tasks.Go(func() { f.read(ctx, in, f.queue) })
	if f.sub.DeadLetters {
		tasks.Go(func() { f.read(ctx, in, f.replays) })
	}
	every(ctx, time.Second, func() { in.Backlog(f.queue.Waiting()) })
	tasks.Wait()
	return nil
}

// read delivers one queue's messages until ctx ends.
func (f *feed) read(ctx context.Context, in consumer.Intake, q *queue.Queue) {
	var held sync.Map // the unacknowledged: a *receipt for each
	hideAll := func(hide time.Duration) {
		for r := range held.Range {
			q.Hide(r.(*receipt).message, hide)
		}
	}
	// Messages stay hidden while their handlers run, which outlasts ctx.
	renewing, stopRenewing := context.WithCancel(context.Background())
	var renewer sync.WaitGroup
	renewer.Go(func() { every(renewing, f.sub.Lease/3, func() { hideAll(f.sub.Lease) }) })

	partition := in.Assign()
	for ctx.Err() == nil {
		messages, bytes, err := partition.Room(ctx)
		if err != nil {
			break
		}
		for _, received := range q.Receive(ctx, messages, f.sub.Lease) {
			r := &receipt{q, received, &held}
			if bytes <= 0 {
				q.Hide(received, 0) // The queue can't be asked for a number of bytes.
			} else if m, err := f.message(ctx, q, received); err != nil {
				f.sub.Logger.Warn("a replay is left for later", "error", err)
			} else if m == nil {
				r.Ack()
			} else {
				held.Store(r, nil)
				bytes -= m.Size()
				partition.Deliver(*m, r)
			}
		}
	}

	partition.Drain()
	stopRenewing()
	renewer.Wait()
	hideAll(0)
}

// message converts what was received. It is nil for a replay that can't be delivered.
func (f *feed) message(ctx context.Context, q *queue.Queue, received queue.Message) (*consumer.Message, error) {
	m := consumer.Message{
		Topic: q.Name, Body: received.Body,
		// The handle would not do for an ID, as it changes with each delivery.
		Position: consumer.Position{Stream: q.Name, ID: received.ID, Time: received.Sent},
	}
	for _, name := range slices.Sorted(maps.Keys(received.Attributes)) {
		m.Headers = append(m.Headers, consumer.HeaderField{Name: name, Value: received.Attributes[name]})
	}
	if q != f.replays {
		return &m, nil
	}
	replay, err := letter.ReplayReader{Subscription: f.sub, Sink: f}.Open(ctx, m)
	return replay.Message, err
}

type receipt struct {
	queue   *queue.Queue
	message queue.Message
	held    *sync.Map
}

// Ack must not wait, so over a network it would leave the deleting to a goroutine.
func (r *receipt) Ack() {
	r.queue.Delete(r.message)
	r.held.Delete(r)
}

func every(ctx context.Context, interval time.Duration, do func()) {
	for tick := time.Tick(interval); ; {
		select {
		case <-tick:
			do()
		case <-ctx.Done():
			return
		}
	}
}
