package kafka

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"strconv"
	"sync"
	"sync/atomic"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/semel-go/semel/brokers/kafka/internal/batch"
	"github.com/semel-go/semel/brokers/kafka/internal/wire"
)

// maxBatchBytes is below Kafka's default limit, and is assumed where a topic's
// own can't be read.
const maxBatchBytes = 1_000_000

// A journal is the first partition of one of a consumer's own topics. Writes that
// arrive while one is in flight share the next.
type journal struct {
	client     *wire.Client
	partition  wire.Partition
	batchBytes int
	leader     atomic.Pointer[wire.Leader]

	cancel  context.CancelFunc
	ctx     context.Context // a shared write outlives any one caller
	writers sync.WaitGroup

	mu      sync.Mutex
	next    *sharedWrite
	writing bool
}

type sharedWrite struct {
	records []wire.Record
	// offsets and err are set when done is closed.
	offsets []int64
	err     error
	done    chan struct{}
}

func newJournal(ctx context.Context, client *wire.Client, topic string) *journal {
	j := &journal{client: client, partition: wire.Partition{Topic: topic}, batchBytes: maxBatchBytes}
	settings, _ := client.Settings(ctx, topic)
	if limit, err := strconv.Atoi(settings["max.message.bytes"]); err == nil {
		j.batchBytes = min(limit, maxBatchBytes)
	}
	j.ctx, j.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return j
}

// maxValue is the most that one record may hold.
func (j *journal) maxValue() int {
	const longestKey = 32
	return j.batchBytes - wire.BatchOverhead - wire.RecordOverhead - longestKey
}

func (j *journal) close() {
	j.mu.Lock()
	j.cancel()
	j.mu.Unlock()
	j.writers.Wait()
}

// atLeader calls do with the leader, again if that moves.
func (j *journal) atLeader(ctx context.Context, do func(wire.Leader) error) error {
	err := wire.Persist(ctx, leaderPatience, func() error {
		leader := j.leader.Load()
		if leader == nil {
			layout, err := locate(ctx, j.client, j.partition.Topic)
			if err != nil {
				return err
			}
			found, err := layout.Leader(j.partition)
			if err != nil {
				return err
			}
			leader = &found
			j.leader.Store(leader)
		}
		err := do(*leader)
		if err != nil {
			j.leader.Store(nil)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("topic %q: %w", j.partition.Topic, errors.Join(err, ctx.Err()))
	}
	return nil
}

// write returns the first record's offset once all are durable, in order.
func (j *journal) write(ctx context.Context, records ...wire.Record) (int64, error) {
	if err := ctx.Err(); err != nil || len(records) == 0 {
		return 0, err
	}
	j.mu.Lock()
	if j.ctx.Err() != nil {
		j.mu.Unlock()
		return 0, net.ErrClosed
	}
	if j.next == nil {
		j.next = &sharedWrite{done: make(chan struct{})}
	}
	w, first := j.next, len(j.next.records)
	w.records = append(w.records, records...)
	if !j.writing {
		j.writing = true
		j.writers.Go(j.flush)
	}
	j.mu.Unlock()

	select {
	case <-w.done:
		if w.err != nil {
			return 0, w.err
		}
		return w.offsets[first], nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (j *journal) flush() {
	for {
		j.mu.Lock()
		w := j.next
		j.next, j.writing = nil, w != nil
		j.mu.Unlock()
		if w == nil {
			return
		}
		for rest := w.records; len(rest) > 0 && w.err == nil; {
			n := j.fit(rest)
			var offset int64
			w.err = j.atLeader(j.ctx, func(leader wire.Leader) (err error) {
				offset, err = j.client.Append(j.ctx, leader.Addr, j.partition, rest[:n])
				return err
			})
			for i := range int64(n) {
				w.offsets = append(w.offsets, offset+i)
			}
			rest = rest[n:]
		}
		close(w.done)
	}
}

// fit says how many of the records go in one batch: at least one.
func (j *journal) fit(records []wire.Record) int {
	size := wire.BatchOverhead
	for i, r := range records {
		if size += r.Size(); size > j.batchBytes && i > 0 {
			return i
		}
	}
	return len(records)
}

func (j *journal) end(ctx context.Context) (end int64, err error) {
	err = j.atLeader(ctx, func(leader wire.Leader) error {
		_, end, err = j.client.Bounds(ctx, leader, j.partition)
		return err
	})
	return end, err
}

// read yields the records that are left between two offsets, and ends after an error.
func (j *journal) read(ctx context.Context, from, end int64) iter.Seq2[batch.Record, error] {
	return func(yield func(batch.Record, error) bool) {
		for from < end {
			chunk, err := j.fetch(ctx, from)
			if err != nil {
				yield(batch.Record{}, err)
				return
			}
			for r, err := range chunk.Records() {
				if r.Offset >= end || !yield(r, err) || err != nil {
					return
				}
			}
			from = chunk.Next
		}
	}
}

// fetch returns a chunk that leads past from, which must be before the log's end.
func (j *journal) fetch(ctx context.Context, from int64) (chunk batch.Chunk, err error) {
	err = j.atLeader(ctx, func(leader wire.Leader) error {
		ask := wire.Ask{Partition: j.partition, Position: wire.Position{Offset: from, Epoch: wire.Unknown}, Leader: leader}
		answer := j.client.Fetch(ctx, leader.Addr, []wire.Ask{ask}, maxFetchBytes, 0)[0]
		if chunk = answer.Chunk; answer.Err == nil && chunk.Next <= from {
			return kafkago.OffsetNotAvailable
		}
		return answer.Err
	})
	return chunk, err
}
