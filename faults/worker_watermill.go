package main

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill"
	wmnats "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/nats-io/nats.go"

	semel "github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/store"
)

// route consumes with a Watermill router, its own retries and poison queue, and semel's middleware.
func (w *worker) route(ctx context.Context) error {
	subscriber, err := w.subscriber()
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	poisonQueue, err := middleware.PoisonQueueWithFilter(poisonTable{w.ledger}, "poisoned", semel.ShouldPoison)
	if err != nil {
		return err
	}
	again := middleware.Retry{MaxRetries: retries.Attempts - 1, InitialInterval: retries.Initial, MaxInterval: retries.Max, Multiplier: 2}
	router.AddMiddleware(poisonQueue, again.Middleware, middleware.Recoverer, semel.Middleware(w.store, semel.Config{Name: w.Name}))
	router.AddConsumerHandler("pay", w.Name, leftOpen{subscriber}, func(m *message.Message) error {
		work, _ := store.WorkFrom(m.Context())
		ctx, cancel := context.WithTimeout(m.Context(), handlerTimeout)
		defer cancel()
		return w.payOutside(ctx, m.Payload, work)
	})

	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(context.WithoutCancel(ctx)) }()
	select {
	case err := <-stopped:
		return err
	case <-router.Running():
	}
	if err := w.markReady(); err != nil {
		return err
	}
	<-ctx.Done()
	return errors.Join(router.Close(), <-stopped)
}

func (w *worker) subscriber() (*wmnats.Subscriber, error) {
	js, err := w.source.NATS.JetStream()
	if err != nil {
		return nil, err
	}
	// The client deletes a consumer that it created when the instance leaves, so create it here.
	if _, err := js.AddConsumer(w.Name, &nats.ConsumerConfig{
		Durable: w.Name, DeliverGroup: w.Name, DeliverSubject: "deliver." + w.Name,
		AckPolicy: nats.AckExplicitPolicy, AckWait: lease, MaxAckPending: 256,
	}); err != nil {
		return nil, err
	}
	return wmnats.NewSubscriberWithNatsConn(w.source.NATS, wmnats.SubscriberSubscriptionConfig{
		SubscribersCount: 16, QueueGroupPrefix: w.Name,
		JetStream: wmnats.JetStreamConfig{
			DurablePrefix: w.Name, AckAsync: true,
			SubscribeOptions: []nats.SubOpt{nats.Bind(w.Name, w.Name), nats.ManualAck()},
		},
	}, watermill.NopLogger{})
}

// leftOpen stops a subscriber without closing it, which the end of the process does.
// watermill-nats closes its channel while its callbacks may still send on it.
type leftOpen struct{ message.Subscriber }

func (leftOpen) Close() error { return nil }

func (s leftOpen) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	in, err := s.Subscriber.Subscribe(context.WithoutCancel(ctx), topic)
	if err != nil {
		return nil, err
	}
	out := make(chan *message.Message)
	go func() {
		defer close(out)
		for ctx.Err() == nil {
			select {
			case m := <-in:
				// A closing router still cancels the messages in hand.
				inHand, cancel := context.WithCancel(m.Context())
				stop := context.AfterFunc(ctx, cancel)
				context.AfterFunc(inHand, func() { stop() })
				m.SetContext(inHand)
				out <- m
			case <-ctx.Done():
			}
		}
	}()
	return out, nil
}

// poisonTable is a publisher that keeps poisoned messages beside the ledger.
type poisonTable struct{ ledger *ledger }

func (t poisonTable) Publish(_ string, messages ...*message.Message) error {
	for _, m := range messages {
		reason := m.Metadata.Get(middleware.ReasonForPoisonedKey)
		if _, err := t.ledger.Exec(`insert into poisoned values ($1, $2)`, string(m.Payload), reason); err != nil {
			return err
		}
	}
	return nil
}

func (poisonTable) Close() error { return nil }
