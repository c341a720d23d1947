package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/semel-go/semel/brokers/kafka/internal/group"
	"github.com/semel-go/semel/brokers/kafka/internal/wire"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/retry"
)

const (
	defaultSession = 30 * time.Second
	// rejoinSlack is what a rebalance needs beside the drain: to be noticed, and the last commit.
	rejoinSlack  = 20 * time.Second
	leaveTimeout = 2 * time.Second
	// quietFailures is how many failures in a row are not yet an outage. A moved
	// leader or coordinator causes a few.
	quietFailures = 6
)

// A feed is one instance's membership of its consumer's group.
type feed struct {
	client *wire.Client
	sub    consumer.Subscription
	topics []string // with the replay topic
	info   consumer.FeedInfo
	member *group.Member

	// These are zero when dead letters go elsewhere.
	shelf       *shelf
	replayTopic string
}

func newFeed(ctx context.Context, client *wire.Client, topics []string, sub consumer.Subscription) *feed {
	f := &feed{client: client, sub: sub, topics: topics, info: consumer.FeedInfo{System: "kafka", OrderBy: byRecordKey}}
	f.info.Horizon, f.info.HorizonReason = horizon(ctx, client, topics)
	if sub.DeadLetters {
		f.shelf, f.replayTopic = newShelf(ctx, client, sub.Name), ReplayTopic(sub.Name)
		f.topics = append(slices.Clone(topics), f.replayTopic)
	}
	config := group.Config{Group: sub.Name, Topics: f.topics, Session: sub.Lease, Rebalance: sub.DrainTimeout + rejoinSlack}
	if config.Session <= 0 {
		config.Session = defaultSession
	}
	f.member = group.NewMember(client, config)
	return f
}

// byRecordKey can't confuse a key with a partition, as no topic's name holds ":" or "/".
func byRecordKey(m *consumer.Message) (string, error) {
	if len(m.RecordKey) == 0 {
		return consumer.ByPartition(m)
	}
	return m.Topic + ":" + string(m.RecordKey), nil
}

func (f *feed) Info() consumer.FeedInfo { return f.info }

func (f *feed) Run(ctx context.Context, in consumer.Intake) error {
	defer f.leave(ctx)
	for failures := 0; ctx.Err() == nil; {
		gen, err := f.join(ctx, in)
		if err == nil {
			failures = 0
			in.Outage("group", nil)
			err = gen.run(ctx)
			f.sub.Logger.DebugContext(ctx, "semel: gave up the Kafka partitions", "cause", err)
		} else if failures++; ctx.Err() == nil && !wire.IsFatal(err) {
			if failures > quietFailures && (!group.Electing(err) || failures > 2*quietFailures) {
				in.Outage("group", fmt.Errorf("kafka: join group %q: %w", f.sub.Name, err))
			}
			pause.For(ctx, pause.After(failures))
		}
		if wire.IsFatal(err) {
			return fmt.Errorf("kafka: group %q: %w", f.sub.Name, err)
		}
	}
	return nil
}

func (f *feed) join(ctx context.Context, in consumer.Intake) (*generation, error) {
	layout, err := locate(ctx, f.client, f.topics...)
	if err != nil {
		return nil, err
	}
	share, err := f.member.Join(ctx)
	if err != nil {
		return nil, err
	}
	return newGeneration(f, in, share, layout), nil
}

func (f *feed) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	if err := f.member.Leave(ctx); err != nil {
		f.sub.Logger.WarnContext(ctx, "semel: could not leave the Kafka group, so the others take over after the session timeout", "error", err)
	}
}

func (f *feed) Put(ctx context.Context, l *consumer.Letter) error {
	if f.shelf == nil {
		return retry.Permanent(errors.New("kafka: the subscription was opened without dead letters"))
	}
	err := f.shelf.put(ctx, l)
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("kafka: store a dead letter: %w", err); wire.IsFatal(err) {
		return retry.Permanent(err)
	}
	return err
}

func (f *feed) Close() error {
	if f.shelf != nil {
		f.shelf.close()
	}
	f.client.Close()
	return nil
}
