package byhand

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// Kafka reads a topic in a group with franz-go, in order within each record key. It
// commits in the background, and never past unfinished work.
func (c Consumer) Kafka(ctx context.Context, brokers []string, topic string, partitions int) error {
	c.Ready()
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumerGroup(c.Name), kgo.ConsumeTopics(topic),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()), kgo.DisableAutoCommit(), kgo.FetchMaxWait(500*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()

	marks := make([]watermark, partitions)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.pool(ctx, fetcher(client, marks)) })
	group.Go(func() error {
		return keepCommitting(ctx, func() error {
			var last []*kgo.Record
			for partition := range marks {
				if next, moved := marks[partition].advance(); moved {
					last = append(last, &kgo.Record{Topic: topic, Partition: int32(partition), Offset: next - 1, LeaderEpoch: -1})
				}
			}
			return client.CommitRecords(ctx, last...)
		})
	})
	return group.Wait()
}

// fetcher returns the records of each fetch, taking its partitions in turn so that every worker has some to do.
func fetcher(client *kgo.Client, marks []watermark) func(context.Context) (delivery, error) {
	var waiting [][]*kgo.Record
	turn := 0
	return func(ctx context.Context) (delivery, error) {
		for len(waiting) == 0 {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return delivery{}, err
			}
			fetches.EachPartition(func(p kgo.FetchTopicPartition) {
				if len(p.Records) > 0 {
					waiting = append(waiting, p.Records)
				}
			})
		}
		turn = (turn + 1) % len(waiting)
		r := waiting[turn][0]
		if waiting[turn] = waiting[turn][1:]; len(waiting[turn]) == 0 {
			waiting[turn], waiting = waiting[len(waiting)-1], waiting[:len(waiting)-1]
		}

		d := delivery{Message{Body: r.Value}, string(r.Key), marks[r.Partition].finisher(r.Offset)}
		for _, header := range r.Headers {
			if header.Key == KeyHeader {
				d.Key = string(header.Value)
			}
		}
		return d, nil
	}
}
