package byhand

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/retry"
)

// KeyHeader carries a message's idempotency key.
const KeyHeader = "Idempotency-Key"

// A Message is what a handler needs of a delivery.
type Message struct {
	Key  string
	Body []byte
}

// A Consumer reads a broker until its context ends.
type Consumer struct {
	// Name is that of the durable consumer or the group.
	Name    string
	Workers int
	// Batch is the most messages that a worker takes at once. It never waits for more.
	Batch int
	// Prefetch is how many messages the client library may hold.
	Prefetch int
	// AckAll acknowledges only the last of the JetStream messages that are finished in a row.
	// That is safe only while the consumer has a single instance.
	AckAll bool
	// Handle gets the messages of one ordering key in order. It may reorder or overwrite the slice,
	// unless it asks to be tried again.
	Handle func(ctx context.Context, batch []Message) error
	// Ready is called once set-up is over, before anything is fetched.
	Ready func()
}

type delivery struct {
	Message
	lane string
	ack  func() error
}

// pool gives each ordering key to one worker. Keys are dealt out in turn, which
// loads the workers more evenly than a hash would.
func (c Consumer) pool(ctx context.Context, next func(context.Context) (delivery, error)) error {
	group, ctx := errgroup.WithContext(ctx)
	queues := make([]chan delivery, c.Workers)
	for i := range queues {
		queues[i] = make(chan delivery, max(32, 2*c.Batch, c.Prefetch/c.Workers))
		group.Go(func() error { return c.work(ctx, queues[i]) })
	}
	group.Go(func() error {
		for _, queue := range queues {
			defer close(queue)
		}
		queueOf := map[string]chan delivery{}
		for {
			d, err := next(ctx)
			if err != nil {
				return err
			}
			queue := queueOf[d.lane]
			if queue == nil {
				queue = queues[len(queueOf)%len(queues)]
				queueOf[d.lane] = queue
			}
			if len(queue) < cap(queue) { // Nobody else sends, so this can't block, and it is cheaper than a select.
				queue <- d
				continue
			}
			select {
			case queue <- d:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	return group.Wait()
}

// work handles whatever has gathered in its queue, and then acknowledges it.
func (c Consumer) work(ctx context.Context, queue <-chan delivery) error {
	var batch []Message
	var acks []func() error
	for first := range queue {
		batch, acks = append(batch[:0], first.Message), append(acks[:0], first.ack)
		for range min(len(queue), c.Batch-1) {
			d := <-queue
			batch, acks = append(batch, d.Message), append(acks, d.ack)
		}
		if err := c.process(ctx, batch); err != nil {
			return err
		}
		for _, ack := range acks {
			if err := ack(); err != nil {
				return err
			}
		}
	}
	return nil
}

// process retries in place, as order demands, and waits as long as semel does by default.
func (c Consumer) process(ctx context.Context, batch []Message) error {
	for attempt := 1; ; attempt++ {
		err := c.Handle(ctx, batch)
		if !errors.Is(err, ErrTryAgain) || !backoff.Sleep(ctx, retry.Policy{}.Backoff(attempt)) {
			return err
		}
	}
}
