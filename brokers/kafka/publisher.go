package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
)

func checkEvent(event *outbox.Event) error {
	if !isTopicName(event.Topic) {
		return errors.New(`kafka: a topic's name is up to 249 letters, digits, ".", "_" and "-"`)
	}
	return nil
}

// isTopicName runs for every event, for which a regular expression is too slow.
func isTopicName(name string) bool {
	for _, c := range []byte(name) {
		if letter := c | 0x20; (letter < 'a' || letter > 'z') && (c < '0' || c > '9') && c != '.' && c != '_' && c != '-' {
			return false
		}
	}
	return name != "" && name != "." && name != ".." && len(name) <= 249
}

// A producer is a client library's way to send events. It reports on every event before it
// returns, from one goroutine at a time, and gives Kafka's own errors as a *kerr.Error.
type producer interface {
	produce(ctx context.Context, events []outbox.Event, report func(index int, err error))
	close()
}

// A publishing is an outbox.Connection. Kafka refuses a batch as a whole, so the events of a
// refused one go through a second producer, in halves, until those at fault are alone.
type publishing struct {
	shared, sifter producer
	// sifting keeps the sifter from putting two calls' events in a batch.
	sifting *semaphore.Weighted
}

func newPublishing(shared, sifter producer) *publishing {
	return &publishing{shared: shared, sifter: sifter, sifting: semaphore.NewWeighted(1)}
}

func (p *publishing) Publish(ctx context.Context, events []outbox.Event, report func(int, error)) error {
	var suspects []int
	p.shared.produce(ctx, events, func(i int, err error) {
		if refusesBatch(err) {
			suspects = append(suspects, i)
		} else {
			report(i, explainProduce(events[i].Topic, err))
		}
	})
	if len(suspects) == 0 {
		return nil
	}
	if err := p.sifting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.sifting.Release(1)
	p.sift(ctx, events, suspects, report)
	return nil
}

func (p *publishing) sift(ctx context.Context, events []outbox.Event, suspects []int, report func(int, error)) {
	middle := len(suspects) / 2
	for _, half := range [][]int{suspects[:middle], suspects[middle:]} {
		some := make([]outbox.Event, len(half))
		for i, index := range half {
			some[i] = events[index]
		}
		var still []int
		p.sifter.produce(ctx, some, func(i int, err error) {
			switch explained := explainProduce(some[i].Topic, err); {
			case !refusesBatch(err):
				report(half[i], explained)
			case len(half) == 1:
				report(half[i], retry.Permanent(explained))
			default:
				still = append(still, half[i])
			}
		})
		if len(still) > 0 {
			p.sift(ctx, events, still, report)
		}
	}
}

func (p *publishing) Close() error {
	var closing sync.WaitGroup
	closing.Go(p.shared.close)
	closing.Go(p.sifter.close)
	closing.Wait()
	return nil
}

// refusesBatch reports whether err is a verdict on what a batch holds.
func refusesBatch(err error) bool {
	return err != nil && (errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) ||
		errors.Is(err, kerr.InvalidRecord) || errors.Is(err, kerr.InvalidTopicException) || errors.Is(err, kerr.PolicyViolation))
}

func explainProduce(topic string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.UnknownTopicID):
		return fmt.Errorf("kafka: %w: create %q", outbox.ErrNoTopic, topic)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("kafka: %w that this user may write to: allow Write on %q", outbox.ErrNoTopic, topic)
	}
	return fmt.Errorf("kafka: write to %q: %w", topic, err)
}
