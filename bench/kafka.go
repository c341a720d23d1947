package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/testing/servers"
)

// A topic is a backlog on Kafka, written and watched through a client that neither side uses.
type topic struct {
	brokers    []string
	name       string
	partitions int
	client     *kgo.Client
	admin      *kadm.Client
	failure    atomic.Pointer[error]
}

func (l *lab) newTopic(ctx context.Context, owner *cleanups, partitions int) (*topic, error) {
	address, err := l.address(servers.EnvKafka)
	if err != nil {
		return nil, err
	}
	t := &topic{brokers: open.List(address), name: newName(), partitions: partitions}
	t.client, err = kgo.NewClient(kgo.SeedBrokers(t.brokers...), kgo.DefaultProduceTopic(t.name), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MetadataMinAge(50*time.Millisecond))
	if err != nil {
		return nil, err
	}
	t.admin = kadm.NewClient(t.client)
	owner.later(func(ctx context.Context) error {
		defer t.client.Close()
		return t.deleteTopics(ctx, t.name)
	})
	if _, err := t.admin.CreateTopic(ctx, int32(partitions), -1, nil, t.name); err != nil {
		return nil, err
	}
	return t, t.awaitLeaders(ctx)
}

// awaitLeaders returns once every partition answers, and so does the group coordinator.
// A new broker sets that up when first asked, which no run should pay for.
func (t *topic) awaitLeaders(ctx context.Context) error {
	for backoff.Sleep(ctx, 50*time.Millisecond) {
		ends, err := t.admin.ListEndOffsets(ctx, t.name)
		if err != nil || ends.Error() != nil || len(ends[t.name]) != t.partitions {
			continue
		}
		if _, err := t.acknowledged(ctx, t.name); !kerr.IsRetriable(err) {
			return err
		}
	}
	return context.Cause(ctx)
}

func (t *topic) publish(ctx context.Context, lane, key string, body []byte) error {
	record := &kgo.Record{Key: []byte(lane), Value: body, Headers: []kgo.RecordHeader{{Key: byhand.KeyHeader, Value: []byte(key)}}}
	t.client.Produce(ctx, record, func(_ *kgo.Record, err error) {
		if err != nil {
			t.failure.CompareAndSwap(nil, &err)
		}
	})
	return nil
}

func (t *topic) flush(ctx context.Context) error {
	err := t.client.Flush(ctx)
	if failure := t.failure.Load(); failure != nil {
		return *failure
	}
	return err
}

func (t *topic) source(*cleanups) (source, error) {
	return kafka.NewSource(kafka.Config{Brokers: t.brokers, Topics: []string{t.name}}), nil
}

func (t *topic) byHand(_ *cleanups, c byhand.Consumer) (instance, error) {
	return func(ctx context.Context, ready func()) error {
		c.Ready = ready
		return c.Kafka(ctx, t.brokers, t.name, t.partitions)
	}, nil
}

func (t *topic) acknowledged(ctx context.Context, name string) (total int, err error) {
	committed, err := t.admin.FetchOffsets(ctx, name)
	if err != nil {
		return 0, ignore(err, kerr.GroupIDNotFound)
	}
	for _, partition := range committed[t.name] {
		total += int(max(0, partition.At))
	}
	return total, committed.Error()
}

func (t *topic) forget(ctx context.Context, name string) error {
	// A group that never formed, or whose member is still leaving, expires by itself.
	_, err := t.admin.DeleteGroups(ctx, name)
	return errors.Join(err, t.deleteTopics(ctx, kafka.DeadLetterTopic(name), kafka.ReplayTopic(name)))
}

func (t *topic) deleteTopics(ctx context.Context, names ...string) error {
	deleted, err := t.admin.DeleteTopics(ctx, names...)
	return errors.Join(err, ignore(deleted.Error(), kerr.UnknownTopicOrPartition))
}
