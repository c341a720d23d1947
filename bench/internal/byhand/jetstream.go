package byhand

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// JetStream reads a stream through a durable pull consumer, in order within each subject.
func (c Consumer) JetStream(ctx context.Context, js jetstream.JetStream, stream string) error {
	durable, err := js.CreateOrUpdateConsumer(ctx, stream, jetstream.ConsumerConfig{
		Durable: c.Name, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1,
		AckWait: time.Hour, // so that nothing has to be kept in progress
	})
	if err != nil {
		return err
	}
	c.Ready()
	messages, err := durable.Messages(jetstream.PullMaxMessages(c.Prefetch))
	if err != nil {
		return err
	}
	defer messages.Stop()
	return c.pool(ctx, func(ctx context.Context) (delivery, error) {
		m, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return delivery{}, err
		}
		return delivery{key: m.Headers().Get(KeyHeader), lane: m.Subject(), body: m.Data(), ack: m.Ack}, nil
	})
}

// Confirm waits until the server has stored every one of the published messages.
func Confirm(ctx context.Context, published []jetstream.PubAckFuture) error {
	for _, future := range published {
		select {
		case <-future.Ok():
		case err := <-future.Err():
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Replay moves the dead letters in a work queue to a subject, a thousand at a time.
// A letter is removed once its copy is confirmed, and Replay returns when none is left.
func Replay(ctx context.Context, js jetstream.JetStream, stream, subject string) error {
	queue, err := js.CreateConsumer(ctx, stream, jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1})
	if err != nil {
		return err
	}
	for left := int(queue.CachedInfo().NumPending); left > 0; left -= 1000 {
		batch, err := queue.Fetch(min(left, 1000))
		if err != nil {
			return err
		}
		var letters []jetstream.Msg
		var copies []jetstream.PubAckFuture
		for letter := range batch.Messages() {
			future, err := js.PublishMsgAsync(&nats.Msg{Subject: subject, Header: letter.Headers(), Data: letter.Data()})
			if err != nil {
				return err
			}
			letters, copies = append(letters, letter), append(copies, future)
		}
		if err := errors.Join(batch.Error(), Confirm(ctx, copies)); err != nil {
			return err
		}
		for _, letter := range letters {
			if err := letter.Ack(); err != nil {
				return err
			}
		}
	}
	for {
		state, err := js.Stream(ctx, stream)
		if err != nil || state.CachedInfo().State.Msgs == 0 {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}
