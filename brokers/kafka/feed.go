package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/retry"
)

// A feed is one instance's subscription.
type feed struct {
	*Source
	cluster      *cluster
	sub          consumer.Subscription
	group        string
	info         consumer.FeedInfo
	firstOffsets firstOffsets
	topicIDs     map[string]topicID // as last seen

	// These are zero when dead letters go elsewhere.
	letters     *letterTopic
	replayTopic string

	// These are set by Run.
	in      consumer.Intake
	outages *outages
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
	return f.run(ctx, in, f.stayInGroup)
}

// run calls work with a context that a fatal error ends, and returns that error.
func (f *feed) run(ctx context.Context, in consumer.Intake, work func(context.Context)) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	f.in, f.outages = in, &outages{in: in, loginPatience: f.sub.Lease, stop: stop, failing: map[task]*failures{}}
	work(ctx)
	return f.outages.fatal
}

// stayInGroup joins again whenever a membership ends, until ctx does.
func (f *feed) stayInGroup(ctx context.Context) {
	sessions, lastSeen := sessionTimeouts(f.sub.Lease), time.Now()
	for failures := 0; backoff.Sleep(ctx, backoff.After(failures)); failures++ {
		topics, l, err := f.locateTopics(ctx)
		if err == nil {
			f.noteTopicIDs(l)
			start := time.Now()
			if err = f.join(ctx, topics, l, sessions[0]); time.Since(start) > time.Second {
				failures = 0
			}
		}
		switch missing := l != nil && isMissing(l.check(topics...)); {
		case ctx.Err() != nil:
			return
		case !missing:
			lastSeen = time.Now()
		case time.Since(lastSeen) > missingPatience:
			err = fatal{err}
		}
		if errors.Is(err, kerr.InvalidSessionTimeout) {
			if sessions = sessions[1:]; len(sessions) > 0 {
				continue
			}
			err = fatal{fmt.Errorf("choose a lease within the broker's group.min.session.timeout.ms and group.max.session.timeout.ms: %w", err)}
		}
		if errors.Is(err, errDisowned) {
			f.sub.Logger.WarnContext(ctx, "semel: joining the Kafka group again; some finished messages may come again as duplicates", "error", err)
		}
		f.reportGroup(err)
	}
}

func (f *feed) reportGroup(err error) {
	if err != nil {
		err = fmt.Errorf("group %q: %w", f.group, err)
	}
	f.outages.report(task{part: "group"}, err)
}

// locateTopics returns the topics to subscribe to now.
func (f *feed) locateTopics(ctx context.Context) (topics []string, l *layout, err error) {
	if topics, err = f.matchTopics(ctx, f.cluster); f.replayTopic != "" {
		topics = append(slices.Clip(topics), f.replayTopic)
	}
	if err == nil && len(topics) == 0 {
		err = errNoMatch
	}
	if err == nil {
		l, err = f.cluster.layout(ctx, topics...)
	}
	if err == nil {
		err = l.check(topics...)
	}
	return topics, l, err
}

func (f *feed) Put(ctx context.Context, l *consumer.Letter) error {
	if f.letters == nil {
		return retry.Permanent(errors.New("kafka: the subscription was opened without dead letters"))
	}
	err := f.letters.put(ctx, l)
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("kafka: store a dead letter: %w", withCure(err)); isFatal(err) {
		return retry.Permanent(err)
	}
	return err
}

func (f *feed) Close() error {
	f.cluster.client.Close()
	return nil
}
