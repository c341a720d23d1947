package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/internal/backoff"
)

const (
	requestTimeout = 15 * time.Second
	// leaderPatience is how long a call waits out an election before it fails.
	leaderPatience = 5 * time.Second
	// maxExpandedBytes bounds one batch after decompression.
	maxExpandedBytes = 256 << 20
	// unknown is an offset, an epoch or a broker that Kafka said nothing about.
	unknown = -1
	// ListOffsets takes these in place of a time.
	logStart, logEnd = -2, -1
)

var errUnanswered = errors.New("the broker's answer leaves out what was asked for")

// A cluster is a client for everything but the membership of a group.
type cluster struct {
	client *kgo.Client
	admin  *kadm.Client
	// batchBytes has the largest batch, as an int32, for each topic that is written.
	batchBytes sync.Map
}

// newClient makes a client that follows changes in the cluster within seconds.
func newClient(options ...[]kgo.Opt) (*kgo.Client, error) {
	defaults := []kgo.Opt{
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.MetadataMaxAge(layoutEvery), kgo.RetryBackoffFn(backoff.After),
		kgo.MaxDecompressBatchBytes(maxExpandedBytes),
	}
	client, err := kgo.NewClient(append(defaults, slices.Concat(options...)...)...)
	if err != nil {
		return nil, fatal{fmt.Errorf("kafka: %w", err)}
	}
	return client, nil
}

func newCluster(options []kgo.Opt) (c *cluster, err error) {
	c = new(cluster)
	c.client, err = newClient([]kgo.Opt{kgo.RequestRetries(5)}, options, []kgo.Opt{
		// A letter that is written twice replaces itself, and idempotence would need a further permission.
		kgo.DisableIdempotentWrite(), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0), kgo.RecordDeliveryTimeout(requestTimeout), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerBatchMaxBytesFn(func(topic string) int32 {
			limit, _ := c.batchBytes.LoadOrStore(topic, int32(maxBatchBytes))
			return limit.(int32)
		}),
	})
	c.admin = kadm.NewClient(c.client)
	return c, err
}

// settings returns a topic's configuration, defaults included.
func (c *cluster) settings(ctx context.Context, topic string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	described, err := c.admin.DescribeTopicConfigs(ctx, topic)
	if err != nil {
		return nil, err
	}
	resource, err := described.On(topic, nil)
	settings := map[string]string{}
	for _, entry := range resource.Configs {
		settings[entry.Key] = entry.MaybeValue()
	}
	return settings, cmp.Or(err, resource.Err)
}

// offsetAt asks l for the first offset at a time in milliseconds, or for [logStart] or [logEnd].
func (c *cluster) offsetAt(ctx context.Context, id partitionID, l leader, millis int64) (int64, error) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: id.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
		{Partition: id.index, CurrentLeaderEpoch: l.epoch, Timestamp: millis},
	}}}
	res, err := req.RequestWith(ctx, c.client.Broker(int(l.node)))
	if err != nil {
		return 0, err
	}
	if len(res.Topics) != 1 || len(res.Topics[0].Partitions) != 1 {
		return 0, errUnanswered
	}
	answer := res.Topics[0].Partitions[0]
	return answer.Offset, kerr.ErrorForCode(answer.ErrorCode)
}

// bounds returns a partition's first offset, and the one after its last.
func (c *cluster) bounds(ctx context.Context, id partitionID, l leader) (start, end int64, err error) {
	if start, err = c.offsetAt(ctx, id, l, logStart); err == nil {
		end, err = c.offsetAt(ctx, id, l, logEnd)
	}
	return start, end, err
}

// findCut reports whether l's log lacks some of what was read before a position, as
// after an unclean election, and from which offset it differs, which may be unknown.
func (c *cluster) findCut(ctx context.Context, id partitionID, l leader, at position) (cut bool, from int64, err error) {
	if at.Epoch == unknown || l.epoch == unknown {
		return false, unknown, nil
	}
	if at.Epoch >= l.epoch {
		return at.Epoch > l.epoch, unknown, nil
	}
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.ReplicaID, req.Topics = unknown, []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic:      id.topic,
		Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: id.index, CurrentLeaderEpoch: l.epoch, LeaderEpoch: at.Epoch}},
	}}
	res, err := req.RequestWith(ctx, c.client.Broker(int(l.node)))
	switch {
	case notOffered(err):
		return false, unknown, nil
	case err != nil || len(res.Topics) != 1 || len(res.Topics[0].Partitions) != 1:
		return false, unknown, cmp.Or(err, errUnanswered)
	}
	// The answer is for the log's latest epoch that is not after the one asked for.
	end := res.Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(end.ErrorCode); err != nil || end.LeaderEpoch == unknown {
		return false, unknown, err
	}
	if end.LeaderEpoch < at.Epoch {
		return true, unknown, nil // the log lacks the whole epoch, and may differ from well before its end
	}
	return end.EndOffset != unknown && end.EndOffset < at.Offset, end.EndOffset, nil
}
