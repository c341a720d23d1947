package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const partitions = 6

type kafkaBroker struct {
	name   string
	addrs  []string
	client *kgo.Client
	admin  *kadm.Client

	stopWatching context.CancelFunc
	watching     sync.WaitGroup

	mu   sync.Mutex
	seen []commit
	last map[int32]int64
}

func newKafka(ctx context.Context, addrs []string, name string) (broker, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.DefaultProduceTopic(name), kgo.ProducerLinger(0),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.UnknownTopicRetries(-1),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }))
	if err != nil {
		return nil, err
	}
	k := &kafkaBroker{name: name, addrs: addrs, client: client, admin: kadm.NewClient(client), last: map[int32]int64{}}
	if _, err := k.admin.CreateTopic(ctx, partitions, 1, nil, name); err != nil {
		client.Close()
		return nil, err
	}
	ctx, k.stopWatching = context.WithCancel(ctx)
	k.watching.Go(func() { k.watch(ctx) })
	return k, nil
}

func record(p payment) *kgo.Record {
	return &kgo.Record{Key: []byte(p.Account), Value: p.body(), Headers: []kgo.RecordHeader{{Key: keyHeader, Value: []byte(p.key())}}}
}

func (k *kafkaBroker) send(ctx context.Context, payments []payment) ([]sending, error) {
	records := make([]*kgo.Record, len(payments))
	for i, p := range payments {
		records[i] = record(p)
	}
	if err := k.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return nil, err
	}
	sent := make([]sending, len(payments))
	for i, r := range records {
		sent[i] = sending{payments[i].Ref, r.Partition, r.Offset}
	}
	return sent, nil
}

// seal ends every partition with an aborted payment, which has no ref, and its marker.
func (k *kafkaBroker) seal(ctx context.Context) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.addrs...), kgo.DefaultProduceTopic(k.name),
		kgo.TransactionalID(k.name), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	records := make([]*kgo.Record, partitions)
	for i := range records {
		records[i] = record(payment{Account: "aborted"})
		records[i].Partition = int32(i)
	}
	return errors.Join(client.ProduceSync(ctx, records...).FirstErr(), client.EndTransaction(ctx, kgo.TryAbort))
}

// watch notes each change of the committed offsets.
func (k *kafkaBroker) watch(ctx context.Context) {
	for sleep(ctx, pollInterval) == nil {
		offsets, err := k.admin.FetchOffsets(ctx, k.name)
		if err != nil || offsets.Error() != nil {
			continue // the broker is down, or has not loaded the group yet
		}
		k.mu.Lock()
		for partition, o := range offsets[k.name] {
			if o.At != k.last[partition] {
				k.last[partition], k.seen = o.At, append(k.seen, commit{partition, o.At, time.Now()})
			}
		}
		k.mu.Unlock()
	}
}

func (k *kafkaBroker) backlog(ctx context.Context) (int64, error) {
	ends, err := k.admin.ListEndOffsets(ctx, k.name)
	if err := errors.Join(err, ends.Error()); err != nil {
		return 0, err
	}
	if len(ends[k.name]) != partitions {
		return 0, errors.New("the broker lists too few partitions")
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	var lag int64
	for partition, end := range ends[k.name] {
		lag += max(end.Offset-k.last[partition], k.last[partition]-end.Offset)
	}
	return lag, nil
}

func (k *kafkaBroker) commits() []commit {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.seen)
}

func (k *kafkaBroker) Close() error {
	k.stopWatching()
	k.watching.Wait()
	k.client.Close()
	return nil
}
