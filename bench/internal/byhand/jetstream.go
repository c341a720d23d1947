package byhand

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

// JetStream reads a stream through a durable pull consumer, in order within each subject.
func (c Consumer) JetStream(ctx context.Context, js jetstream.JetStream, stream string) error {
	config := jetstream.ConsumerConfig{
		Durable: c.Name, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1,
		AckWait: time.Hour, // so that nothing has to be kept in progress
	}
	if c.AckAll {
		config.AckPolicy = jetstream.AckAllPolicy
	}
	durable, err := js.CreateOrUpdateConsumer(ctx, stream, config)
	if err != nil {
		return err
	}
	c.Ready()
	messages, err := durable.Messages(jetstream.PullMaxMessages(c.Prefetch))
	if err != nil {
		return err
	}
	defer messages.Stop()

	group, ctx := errgroup.WithContext(ctx)
	ackOf := func(m jetstream.Msg) func() error { return m.Ack }
	if c.AckAll {
		var open openMessages
		ackOf = open.add
		group.Go(func() error { return keepCommitting(ctx, open.ackFinished) })
	}
	context.AfterFunc(ctx, messages.Stop)
	group.Go(func() error {
		return c.pool(ctx, func(ctx context.Context) (delivery, error) {
			m, err := messages.Next()
			if err != nil {
				return delivery{}, cmp.Or(ctx.Err(), err)
			}
			return delivery{Message{m.Headers().Get(KeyHeader), m.Data()}, m.Subject(), ackOf(m)}, nil
		})
	})
	return group.Wait()
}

// openMessages are those that no acknowledgement has covered yet, in the order of their arrival.
type openMessages struct {
	mark watermark

	mu       sync.Mutex
	first    int64
	messages []jetstream.Msg
}

func (o *openMessages) add(m jetstream.Msg) (finish func() error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.messages = append(o.messages, m)
	return o.mark.finisher(o.first + int64(len(o.messages)) - 1)
}

func (o *openMessages) ackFinished() error {
	next, moved := o.mark.advance()
	if !moved {
		return nil
	}
	o.mu.Lock()
	last := o.messages[next-o.first-1]
	o.messages, o.first = o.messages[next-o.first:], next
	o.mu.Unlock()
	return last.Ack()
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
