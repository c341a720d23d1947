package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/brokers/offsets"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/backoff"
)

// A readerFeed fetches and commits through a Reader, and leaves the rest to its feed.
type readerFeed struct {
	*feed
	reader *kafkago.Reader
	topics []string
	// firstEnds has the partitions that there were at the start.
	firstEnds kadm.ListedOffsets

	mu         sync.Mutex
	partitions map[partitionID]*readerPartition
	// jumped says that the Reader has passed over offsets since the last audit.
	jumped bool
}

type readerPartition struct {
	tracker   *offsets.Tracker
	committed int64
	// The Reader's longest jump since the last audit. Its first is from unknown.
	jumpFrom, jumpTo int64
}

func (f *readerFeed) Run(ctx context.Context, in consumer.Intake) error {
	return f.run(ctx, in, func(ctx context.Context) {
		var tasks sync.WaitGroup
		if f.letters != nil {
			tasks.Go(func() { f.stayInGroup(ctx) })
		}
		draining, drained := context.WithCancel(context.WithoutCancel(ctx))
		tasks.Go(func() { f.keepCommitting(draining) })
		engine := &intake{Partition: in.Assign()}
		for failures := 0; engine.awaitRoom(ctx) == nil; {
			err := f.pull(ctx, engine)
			if f.outages.report(task{part: "reader"}, err); err == nil {
				failures = 0
			} else {
				failures++
				backoff.Sleep(ctx, backoff.After(failures))
			}
		}
		engine.Drain() // the Reader's group may have members of any kind
		drained()
		tasks.Wait()
		if err := f.commit(context.WithoutCancel(ctx)); err != nil {
			f.sub.Logger.Warn(lastCommitFailed, "error", err)
		}
	})
}

func (f *readerFeed) Close() error { return errors.Join(f.reader.Close(), f.feed.Close()) }

// pull delivers the Reader's next message. It fails only with an error of the Reader's own.
func (f *readerFeed) pull(ctx context.Context, engine *intake) error {
	soon, cancel := context.WithTimeout(ctx, 2*quietTime) // so that an outage ends on a quiet topic too
	defer cancel()
	m, err := f.reader.FetchMessage(soon)
	switch code, refused := errors.AsType[kafkago.Error](err); {
	case err != nil && soon.Err() != nil:
		return nil
	case errors.Is(err, io.EOF):
		return fatal{errors.New("the Reader was closed")}
	case refused:
		return fmt.Errorf("the Reader: %w", kerr.ErrorForCode(int16(code)))
	case err != nil:
		return fmt.Errorf("the Reader: %w", err)
	}
	id := partitionID{m.Topic, int32(m.Partition)}
	record := kgo.Record{Key: m.Key, Value: m.Value, Offset: m.Offset, Timestamp: m.Time}
	for _, h := range m.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader(h))
	}
	engine.deliver(newMessage(id, &record), f.track(id, m.Offset))
	return nil
}

func (f *readerFeed) track(id partitionID, offset int64) consumer.Receipt {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.partitions[id]
	if p == nil {
		p = &readerPartition{tracker: offsets.NewTracker(unknown), committed: offset}
		f.partitions[id] = p
	}
	if next := p.tracker.Next(); offset-next > p.jumpTo-p.jumpFrom {
		p.jumpFrom, p.jumpTo, f.jumped = next, offset, true
	} else if offset < next {
		p.committed = offset // a rebalance has taken the Reader back to the group's offset
	}
	return p.tracker.Track(offset)
}

func (f *readerFeed) keepCommitting(ctx context.Context) {
	for audited := (time.Time{}); backoff.Sleep(ctx, commitEvery); {
		f.mu.Lock()
		due := f.jumped || time.Since(audited) > backlogEvery
		f.mu.Unlock()
		if due {
			audited = time.Now()
			f.outages.report(task{part: "reader offsets"}, f.audit(ctx))
		}
		f.outages.report(task{part: "reader commit"}, f.commit(ctx))
	}
}

// commit sends only watermarks that have moved, as the partition may be another member's by now.
func (f *readerFeed) commit(ctx context.Context) error {
	var finished []kafkago.Message
	f.mu.Lock()
	for id, p := range f.partitions {
		if mark := p.tracker.Watermark(); mark != p.committed {
			finished = append(finished, kafkago.Message{Topic: id.topic, Partition: int(id.index), Offset: mark - 1})
		}
	}
	f.mu.Unlock()
	if len(finished) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	if err := f.reader.CommitMessages(ctx, finished...); err != nil {
		return fmt.Errorf("commit offsets: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range finished {
		f.partitions[partitionID{m.Topic, int32(m.Partition)}].committed = m.Offset + 1
	}
	return nil
}

// audit finds what a Reader keeps to itself: its backlog, the records that were deleted
// before it came to them, and the partitions that it doesn't read.
func (f *readerFeed) audit(ctx context.Context) (stall error) {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	config := f.reader.Config()
	commits, commitsErr := f.cluster.admin.FetchOffsets(ctx, config.GroupID)
	starts, startsErr := f.cluster.admin.ListStartOffsets(ctx, f.topics...)
	ends, endsErr := f.cluster.admin.ListEndOffsets(ctx, f.topics...)
	if err := cmp.Or(commitsErr, startsErr, endsErr, starts.Error(), ends.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return fmt.Errorf("list the offsets of group %q: %w", config.GroupID, err)
	}
	if f.firstEnds == nil {
		f.firstEnds = ends
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	var backlog int64
	ends.Each(func(end kadm.ListedOffset) {
		id, committed := partitionID{end.Topic, end.Partition}, int64(unknown)
		if commit, found := commits.Lookup(id.topic, id.index); found {
			committed = commit.At
		}
		if _, old := f.firstEnds.Lookup(id.topic, id.index); !old && !config.WatchPartitionChanges && committed == unknown && end.Offset > 0 {
			stall = fmt.Errorf("the Reader doesn't read the new partition %v; set its WatchPartitionChanges, or use kafka.NewSource", id)
		} else if committed > end.Offset {
			stall = fmt.Errorf("the log of %v was cut or replaced, and the Reader waits at offset %d; reset that, or use kafka.NewSource", id, committed)
		}
		if p := f.partitions[id]; p != nil {
			if from, to := max(p.jumpFrom, committed), min(p.jumpTo, starts[id.topic][id.index].Offset); from != unknown && from < to {
				reportDeleted(f.in, id, from, to)
			}
			if p.jumpFrom, p.jumpTo = 0, 0; committed <= p.tracker.Next() { // or else another member has it now
				backlog += max(end.Offset-p.tracker.Next(), 0)
			}
		}
	})
	f.jumped = false
	f.in.Backlog(backlog)
	return stall
}
