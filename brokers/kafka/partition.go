package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/semel-go/semel/brokers/offsets"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/backoff"
)

// followerTime is how long a nearby replica is read before the leader is asked again,
// which knows whether that replica still keeps up.
const followerTime = 30 * time.Second

// A partition is one that this instance owns.
type partition struct {
	partitionID
	member *member
	// memberID is the name under which it was assigned.
	memberID string
	tracker  *offsets.Tracker
	// replays is set in a partition of the replay topic.
	replays *replays
	// committed is the position that the group is known to have.
	committed atomic.Pointer[position]
	// end is the offset up to which committed records could be read, when last listed.
	end atomic.Int64

	// These are set while it is read.
	intake  *intake
	cancel  context.CancelFunc
	reading sync.WaitGroup

	mu sync.Mutex // keeps the epoch in step with the tracker
	// epoch is that of the newest batch seen. A log that has it up to some offset has
	// all that was read before that offset, so it serves for every watermark.
	epoch int32
}

func (p *partition) watermark() position {
	p.mu.Lock()
	defer p.mu.Unlock()
	return position{Offset: p.tracker.Watermark(), Epoch: p.epoch}
}

func (p *partition) moveTo(next position) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tracker.MoveTo(next.Offset)
	p.epoch = next.Epoch
}

func (p *partition) backlog() int64 {
	if next := p.tracker.Next(); next != unknown {
		return max(p.end.Load()-next, 0)
	}
	return 0
}

// start reads from the oldest unfinished record, until p.cancel is called.
func (p *partition) start(ctx context.Context) {
	ctx, p.cancel = context.WithCancel(ctx)
	p.intake = &intake{Partition: p.member.in.Assign()}
	// A hand-over may be waiting for another partition's handlers, and an evicted member must start nothing meanwhile.
	release := p.intake.Release
	context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), errDisowned) {
			release()
		}
	})
	p.moveTo(p.watermark())
	p.reading.Go(func() { p.run(ctx) })
	if p.replays != nil {
		p.reading.Go(func() { p.replays.tidy(ctx) })
	}
}

func (p *partition) report(part string, err error) {
	if err != nil {
		err = fmt.Errorf("%s %v: %w", part, p.partitionID, err)
	}
	p.member.outages.report(task{part, p.partitionID}, err)
}

func (p *partition) run(ctx context.Context) {
	defer p.report("fetch", nil)
	for failures := 0; ; {
		before := p.tracker.Next()
		err := p.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if err == nil || p.tracker.Next() != before {
			failures = 0
		}
		if err != nil {
			failures++
			p.report("fetch", err)
			signal(p.member.refresh)
			backoff.Sleep(ctx, backoff.After(failures))
		}
	}
}

// follow reads for as long as the present leader lasts.
func (p *partition) follow(ctx context.Context) error {
	l, err := p.member.latest.Load().leader(p.partitionID)
	if err != nil {
		return err
	}
	if p.tracker.Next() == unknown {
		start, err := p.startingOffset(ctx, l)
		if err != nil {
			return err
		}
		p.moveTo(position{Offset: start, Epoch: unknown})
	}
	cut, from, err := p.member.cluster.findCut(ctx, p.partitionID, l, position{Offset: p.tracker.Next(), Epoch: p.watermark().Epoch})
	if err == nil && !cut {
		err = p.read(ctx, l, l.node)
	}
	if cut || errors.Is(err, kerr.OffsetOutOfRange) {
		return p.relocate(ctx, l, cut, from)
	}
	return err
}

// read delivers what one replica has, until it fails or l is replaced.
func (p *partition) read(ctx context.Context, l leader, node int32) error {
	m := p.member
	c := &cursor{partitionID: p.partitionID, leader: l, next: p.tracker.Next(), end: unknown, chunks: make(chan chunk, 1)}
	wake := m.fetcher.add(m.ctx, node, c)
	defer m.fetcher.remove(node, c, false)
	for start, starved := time.Now(), false; node == l.node || time.Since(start) < followerTime; {
		latest := m.latest.Load()
		if now, err := latest.leader(p.partitionID); now != l {
			return err
		}
		select {
		case got := <-c.chunks:
			signal(wake)
			if got.err != nil {
				return got.err
			}
			if got.replica != unknown && got.replica != node && node == l.node {
				m.fetcher.remove(node, c, false)
				return p.read(ctx, l, got.replica)
			}
			p.report("fetch", nil)
			if err := p.deliver(ctx, got); err != nil {
				return err
			}
			starved = false
		case <-latest.outdated:
			var err error
			if starved && p.backlog() > 0 {
				err = fmt.Errorf("broker %d sends none of the %d records that are waiting", node, p.backlog())
			}
			if starved {
				p.report("fetch", err)
			}
			starved = p.backlog() > 0
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (p *partition) deliver(ctx context.Context, got chunk) error {
	for _, b := range got.batches {
		next := p.tracker.Next()
		records, err := got.records(p.member.cluster.client, b, next)
		if err != nil {
			return err
		}
		p.moveTo(position{Offset: next, Epoch: b.after.Epoch}) // a watermark within the batch needs its epoch
		for _, r := range records {
			if err := p.intake.awaitRoom(ctx); err != nil {
				return err
			}
			if p.replays == nil {
				p.intake.deliver(newMessage(p.partitionID, r), p.tracker.Track(r.Offset))
			} else if err := p.replays.deliver(ctx, newMessage(p.partitionID, r)); err != nil {
				return err
			}
		}
		p.moveTo(b.after)
	}
	return nil
}

// relocate leaves an offset that is out of range, or is in a log that was cut. It goes to
// the cut, or else to the log's start: going to its end instead could lose records.
func (p *partition) relocate(ctx context.Context, l leader, cut bool, cutAt int64) error {
	start, end, err := p.member.cluster.bounds(ctx, p.partitionID, l)
	if err == nil {
		err = p.member.cluster.confirm(ctx, p.partitionID, l)
	}
	offset, to := p.tracker.Next(), position{Offset: start, Epoch: unknown}
	switch {
	case err != nil:
		return fmt.Errorf("the log lacks offset %d: %w", offset, err)
	case !cut && start <= offset && offset <= end:
		return kerr.OffsetOutOfRange // it was a moment ago, or on a follower, so ask again
	case cut && cutAt > start:
		to = position{Offset: cutAt, Epoch: p.watermark().Epoch}
	}
	if to.Offset < offset {
		p.member.in.Lost(int(max(p.backlog(), 1)), fmt.Errorf("kafka: the log of %v was cut or replaced, with any records that were not yet read; "+
			"going back to read what it holds now: offset=%d start=%d end=%d", p.partitionID, offset, to.Offset, end))
	} else if to.Offset > offset && p.replays == nil { // replays are deleted only once they are settled
		reportDeleted(p.member.in, p.partitionID, offset, start)
	}
	p.moveTo(to)
	return nil
}

func reportDeleted(in consumer.Intake, id partitionID, next, start int64) {
	in.Lost(int(start-next), fmt.Errorf("kafka: retention or an operator deleted records of %v before they were read: from=%d to=%d skipped=%d",
		id, next, start-1, start-next))
}

// An intake delivers to the engine, and keeps count of the room that it was given.
type intake struct {
	consumer.Partition
	messages, bytes int
}

func (in *intake) awaitRoom(ctx context.Context) (err error) {
	if err = ctx.Err(); err == nil && (in.messages <= 0 || in.bytes <= 0) {
		in.messages, in.bytes, err = in.Room(ctx)
	}
	return err
}

func (in *intake) deliver(m consumer.Message, receipt consumer.Receipt) {
	in.messages, in.bytes = in.messages-1, in.bytes-m.Size()
	in.Deliver(m, receipt)
}
