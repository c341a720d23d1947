package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	layoutEvery = 2 * time.Second
	// brokersAsked is how many brokers are asked for the layout. One that is cut off
	// from the controller goes on naming old leaders, and only another can tell.
	brokersAsked = 3
	// spreadPatience is how long a new topic may take to become known to every broker.
	spreadPatience = time.Second
	// missingPatience is how long a topic that was there may be missing. Under
	// ZooKeeper, a broker lists none for some seconds after its start.
	missingPatience = 15 * time.Second
)

type partitionID struct {
	topic string
	index int32
}

func (p partitionID) String() string { return fmt.Sprintf("%s/%d", p.topic, p.index) }

// A topicID tells a topic from an earlier one of its name. It is zero before Kafka 2.8.
type topicID = [16]byte

func differ(a, b topicID) bool { return a != b && a != topicID{} && b != topicID{} }

// A position is a reader's next offset, with the epoch of the newest batch that it has read.
type position = kgo.EpochOffset

// A leader serves one partition of one topic for one epoch.
type leader struct {
	node, epoch int32
	topicID     topicID
}

// A layout says where some topics are.
type layout struct {
	clusterID string
	brokers   int
	topics    map[string]topicLayout
	// confirmed says that most of the brokers that were asked answered, and agree.
	confirmed bool
}

type topicLayout struct {
	err      error
	id       topicID
	leaders  map[int32]leader
	replicas int
}

func (l *layout) leader(p partitionID) (leader, error) {
	topic := l.topics[p.topic]
	found, listed := topic.leaders[p.index]
	if topic.err != nil || !listed || found.node == unknown {
		return leader{}, cmp.Or[error](topic.err, kerr.LeaderNotAvailable)
	}
	return found, nil
}

// layout asks where the topics are now. It never has one created.
func (c *cluster) layout(ctx context.Context, topics ...string) (*layout, error) {
	type answer struct {
		*kmsg.MetadataResponse
		err error
	}
	ask := func(whom kmsg.Requestor, timeout time.Duration) (a answer) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		req := kmsg.NewPtrMetadataRequest()
		for _, topic := range topics {
			req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
		}
		a.MetadataResponse, a.err = req.RequestWith(ctx, whom)
		return a
	}
	brokers := c.client.DiscoveredBrokers()
	rand.Shuffle(len(brokers), func(i, j int) { brokers[i], brokers[j] = brokers[j], brokers[i] })
	brokers = brokers[:min(len(brokers), brokersAsked)]
	answers := make(chan answer, len(brokers))
	for _, broker := range brokers {
		go func() { answers <- ask(broker, dialTimeout) }()
	}

	l, answered := &layout{topics: map[string]topicLayout{}, confirmed: true}, 0
	for range brokers {
		if a := <-answers; a.err == nil {
			l.merge(a.MetadataResponse)
			if answered++; 2*answered > len(brokers) {
				return l, nil
			}
		}
	}
	if answered == 0 { // which is so at first, when only the Config's addresses are known
		a := ask(c.client, requestTimeout)
		if a.err != nil {
			return nil, a.err
		}
		l.merge(a.MetadataResponse)
	}
	l.confirmed = false
	return l, nil
}

// merge adds one broker's view, and keeps the later leader of each partition.
func (l *layout) merge(res *kmsg.MetadataResponse) {
	if l.brokers = max(l.brokers, len(res.Brokers)); res.ClusterID != nil {
		l.clusterID = *res.ClusterID
	}
	for _, theirs := range res.Topics {
		name, err := *cmp.Or(theirs.Topic, new("")), kerr.ErrorForCode(theirs.ErrorCode)
		topic, seen := l.topics[name]
		switch {
		case !seen || topic.err != nil:
			topic = topicLayout{err: err, id: theirs.TopicID, leaders: map[int32]leader{}}
		case err == nil && differ(topic.id, theirs.TopicID):
			topic = topicLayout{err: errors.New("the brokers disagree on whether the topic was replaced")}
			theirs.Partitions = nil
		}
		for _, p := range theirs.Partitions {
			// Before version 9, a broker can report a stale epoch and then refuse it.
			if res.Version < 9 {
				p.LeaderEpoch = unknown
			}
			if known, seen := topic.leaders[p.Partition]; !seen || p.LeaderEpoch > known.epoch {
				topic.leaders[p.Partition] = leader{p.Leader, p.LeaderEpoch, topic.id}
			} else if p.LeaderEpoch == known.epoch && p.Leader != known.node {
				l.confirmed = false
			}
			topic.replicas = max(topic.replicas, len(p.Replicas))
		}
		l.topics[name] = topic
	}
}

// check returns what is wrong with any of the topics.
func (l *layout) check(topics ...string) error {
	for _, topic := range topics {
		if found, listed := l.topics[topic]; isMissing(found.err) || !listed {
			return fmt.Errorf("topic %q doesn't exist; create it, or correct the name: %w", topic, kerr.UnknownTopicOrPartition)
		} else if found.err != nil {
			return fmt.Errorf("topic %q: %w", topic, found.err)
		}
	}
	return nil
}

// locate returns the layout of a topic that must exist. It is fatal if it stays missing.
func (c *cluster) locate(ctx context.Context, topic string, patience time.Duration) (l *layout, err error) {
	missing := persist(ctx, patience, func() error {
		if l, err = c.layout(ctx, topic); err != nil {
			return nil
		}
		return l.check(topic)
	})
	if isMissing(missing) && ctx.Err() == nil {
		return nil, fatal{missing}
	}
	return l, cmp.Or(err, missing)
}

// confirm fails unless other brokers agree that l leads. One that was deposed and hasn't
// heard of it still names itself, and its log may end too early or start too late.
func (c *cluster) confirm(ctx context.Context, id partitionID, l leader) error {
	now, err := c.layout(ctx, id.topic)
	if err != nil {
		return err
	}
	if found, _ := now.leader(id); found != l || !now.confirmed {
		return fmt.Errorf("too few brokers confirm that broker %d leads this log", l.node)
	}
	return nil
}
