package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// maxBatchBytes is below Kafka's default limit, and is assumed where a topic's own can't be read.
	maxBatchBytes = 1_000_000
	// recordOverhead bounds what a batch of one adds to the value, the key included.
	recordOverhead = 192
)

// A topicLog is the first partition of one of a consumer's own topics.
type topicLog struct {
	partitionID
	cluster *cluster
	// maxValue is the most that one record may hold.
	maxValue int
}

func (c *cluster) openLog(ctx context.Context, topic string) *topicLog {
	limit := maxBatchBytes
	settings, _ := c.settings(ctx, topic)
	if own, err := strconv.Atoi(settings["max.message.bytes"]); err == nil {
		limit = min(own, limit)
	}
	c.batchBytes.Store(topic, int32(limit))
	return &topicLog{partitionID{topic: topic}, c, limit - recordOverhead}
}

// write returns the first record's offset once every in-sync replica has them all.
func (t *topicLog) write(ctx context.Context, records ...*kgo.Record) (offset int64, err error) {
	if err := ctx.Err(); err != nil || len(records) == 0 {
		return 0, err
	}
	err = persist(ctx, leaderPatience, func() error {
		copies := make([]*kgo.Record, len(records))
		for i, r := range records {
			copies[i] = &kgo.Record{Topic: t.topic, Key: r.Key, Value: r.Value}
		}
		// Callers share batches, so one that gives up must not cancel the write.
		written := make(chan error, 1)
		go func() { written <- t.cluster.client.ProduceSync(context.WithoutCancel(ctx), copies...).FirstErr() }()
		select {
		case err = <-written:
		case <-ctx.Done():
			return ctx.Err()
		}
		if offset = copies[0].Offset; isMissing(err) || errors.Is(err, kerr.UnknownTopicID) {
			t.cluster.client.PurgeTopicsFromProducing(t.topic) // or it would refuse a new topic of this name
			_, gone := t.cluster.locate(ctx, t.topic, missingPatience)
			return cmp.Or(gone, err)
		}
		return err
	})
	return offset, t.describe(ctx, err)
}

func (t *topicLog) describe(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("topic %q: %w", t.topic, errors.Join(err, ctx.Err()))
}

// atLeader calls do with the leader, again if that moves.
func (t *topicLog) atLeader(ctx context.Context, do func(leader) error) error {
	return t.describe(ctx, persist(ctx, leaderPatience, func() error {
		found, err := t.cluster.locate(ctx, t.topic, missingPatience)
		if err != nil {
			return err
		}
		l, err := found.leader(t.partitionID)
		if err != nil {
			return err
		}
		return do(l)
	}))
}

func (t *topicLog) end(ctx context.Context) (end int64, err error) {
	err = t.atLeader(ctx, func(l leader) error {
		end, err = t.cluster.offsetAt(ctx, t.partitionID, l, logEnd)
		return err
	})
	return end, err
}

// read yields the records that are left between two offsets, and ends after an error.
func (t *topicLog) read(ctx context.Context, from, end int64) iter.Seq2[*kgo.Record, error] {
	return func(yield func(*kgo.Record, error) bool) {
		for from < end {
			var records []*kgo.Record
			if err := t.atLeader(ctx, func(l leader) (err error) {
				records, from, err = t.fetch(ctx, l, from)
				return err
			}); err != nil {
				yield(nil, err)
				return
			}
			for _, r := range records {
				if r.Offset >= end || !yield(r, nil) {
					return
				}
			}
		}
	}
}

// fetch reads from an offset that is before the log's end, and returns where to go on.
func (t *topicLog) fetch(ctx context.Context, l leader, from int64) (records []*kgo.Record, next int64, err error) {
	c := &cursor{partitionID: t.partitionID, leader: l, next: from, end: unknown}
	got := t.cluster.fetch(ctx, l.node, "", []*cursor{c}, maxFetchBytes, backlogWait)[c]
	if errors.Is(got.err, kerr.OffsetOutOfRange) {
		start, err := t.cluster.offsetAt(ctx, t.partitionID, l, logStart)
		if err = cmp.Or(err, t.cluster.confirm(ctx, t.partitionID, l)); err == nil && start > from {
			return nil, start, nil
		}
	}
	for _, b := range got.batches {
		decoded, err := got.records(t.cluster.client, b, from)
		if err != nil {
			return nil, from, err
		}
		records = append(records, decoded...)
	}
	if c.next == from {
		err = cmp.Or[error](got.err, kerr.OffsetNotAvailable)
	}
	return records, c.next, err
}
