package byhand

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/internal/pause"
)

const commitEvery = 50 * time.Millisecond

// Kafka reads a topic with kafka-go's Reader, in order within each record key. It
// commits in the background, and never past unfinished work.
func (c Consumer) Kafka(ctx context.Context, brokers []string, topic string, partitions int) error {
	config := kafka.ReaderConfig{
		Brokers: brokers, Topic: topic, QueueCapacity: c.Prefetch, MaxBytes: 4 << 20, MaxWait: 500 * time.Millisecond,
	}
	marks := make([]watermark, partitions)
	group, ctx := errgroup.WithContext(ctx)
	c.Ready()

	var commit commitFunc
	if c.Workers == LoopPerPartition {
		transport := &kafka.Transport{}
		defer transport.CloseIdleConnections()
		commit = c.commitAlone(&kafka.Client{Addr: kafka.TCP(brokers...), Transport: transport}, topic)
		for partition := range partitions {
			config.Partition = partition
			reader := kafka.NewReader(config)
			group.Go(func() error {
				defer reader.Close()
				return c.loop(ctx, fetcher(reader, marks))
			})
		}
	} else {
		config.GroupID = c.Name
		reader := kafka.NewReader(config)
		defer reader.Close()
		commit = reader.CommitMessages
		group.Go(func() error { return c.pool(ctx, fetcher(reader, marks)) })
	}

	group.Go(func() error {
		for pause.For(ctx, commitEvery) {
			var last []kafka.Message
			for partition := range marks {
				if offset, moved := marks[partition].advance(); moved {
					last = append(last, kafka.Message{Topic: topic, Partition: partition, Offset: offset})
				}
			}
			if len(last) == 0 {
				continue
			}
			if err := commit(ctx, last...); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func (c Consumer) loop(ctx context.Context, next func(context.Context) (delivery, error)) error {
	for {
		d, err := next(ctx)
		if err == nil {
			err = c.process(ctx, d)
		}
		if err != nil {
			return err
		}
	}
}

func fetcher(reader *kafka.Reader, marks []watermark) func(context.Context) (delivery, error) {
	return func(ctx context.Context) (delivery, error) {
		m, err := reader.FetchMessage(ctx)
		if err != nil {
			return delivery{}, err
		}
		mark, offset := &marks[m.Partition], m.Offset
		d := delivery{lane: string(m.Key), body: m.Value, ack: func() error {
			mark.finish(offset)
			return nil
		}}
		for _, header := range m.Headers {
			if header.Key == KeyHeader {
				d.key = string(header.Value)
			}
		}
		return d, nil
	}
}

// A commitFunc commits the offsets that follow the given messages.
type commitFunc func(ctx context.Context, last ...kafka.Message) error

// commitAlone commits for readers that have joined no group.
func (c Consumer) commitAlone(client *kafka.Client, topic string) commitFunc {
	return func(ctx context.Context, last ...kafka.Message) error {
		var offsets []kafka.OffsetCommit
		for _, m := range last {
			offsets = append(offsets, kafka.OffsetCommit{Partition: m.Partition, Offset: m.Offset + 1})
		}
		response, err := client.OffsetCommit(ctx, &kafka.OffsetCommitRequest{
			GroupID: c.Name, GenerationID: -1, Topics: map[string][]kafka.OffsetCommit{topic: offsets},
		})
		if err != nil {
			return err
		}
		for _, partition := range response.Topics[topic] {
			err = errors.Join(err, partition.Error)
		}
		return err
	}
}

// A watermark follows a partition whose offsets start at zero and have no gaps.
type watermark struct {
	mu sync.Mutex
	// finished[i] is for the offset next+i.
	next     int64
	finished []bool
}

func (w *watermark) finish(offset int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for int64(len(w.finished)) <= offset-w.next {
		w.finished = append(w.finished, false)
	}
	w.finished[offset-w.next] = true
}

// advance returns the last offset that has no unfinished one before it, and whether that is news.
func (w *watermark) advance() (last int64, moved bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.finished) > 0 && w.finished[0] {
		w.next, w.finished, moved = w.next+1, w.finished[1:], true
	}
	return w.next - 1, moved
}
