package byhand

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/retry"
)

// KeyHeader carries a message's idempotency key.
const KeyHeader = "Idempotency-Key"

// LoopPerPartition, in place of a number of workers, reads each Kafka partition in a loop of its own.
const LoopPerPartition = -1

// A Consumer reads a broker until its context ends.
type Consumer struct {
	// Name is that of the durable consumer or the group.
	Name    string
	Workers int
	// Prefetch is how many messages the client library may hold.
	Prefetch int
	// Handle is called in turn for the messages of one ordering key.
	Handle func(ctx context.Context, key string, body []byte) error
	// Ready is called once set-up is over, before anything is fetched.
	Ready func()
}

type delivery struct {
	key, lane string
	body      []byte
	ack       func() error
}

// process retries in place, as order demands, and waits as long as semel does by default.
func (c Consumer) process(ctx context.Context, d delivery) error {
	for attempt := 1; ; attempt++ {
		err := c.Handle(ctx, d.key, d.body)
		if err == nil {
			return d.ack()
		}
		if !errors.Is(err, ErrTryAgain) || !pause.For(ctx, retry.Policy{}.Backoff(attempt)) {
			return err
		}
	}
}

// pool gives each ordering key to one worker. Keys are dealt out in turn, which
// loads the workers more evenly than a hash would.
func (c Consumer) pool(ctx context.Context, next func(context.Context) (delivery, error)) error {
	group, ctx := errgroup.WithContext(ctx)
	queues := make([]chan delivery, c.Workers)
	for i := range queues {
		queues[i] = make(chan delivery, max(32, c.Prefetch/c.Workers))
		group.Go(func() error {
			for d := range queues[i] {
				if err := c.process(ctx, d); err != nil {
					return err
				}
			}
			return nil
		})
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
			select {
			case queue <- d:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	return group.Wait()
}
