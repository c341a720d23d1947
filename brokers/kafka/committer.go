package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/semel-go/semel/brokers/kafka/internal/group"
	"github.com/semel-go/semel/brokers/kafka/internal/wire"
)

const (
	commitEvery   = 100 * time.Millisecond
	commitTimeout = 5 * time.Second
	// lastTries bounds each step that is left after the drain.
	lastTries = 2 * time.Second
)

// A committer stores a generation's watermarks, one request at a time so that
// they can't overtake each other.
type committer struct {
	gen        *generation
	partitions []*partition
}

// run commits until drained is closed, and then once more.
func (c committer) run(ctx context.Context, drained <-chan struct{}) {
	tidying, stopTidying := context.WithCancel(ctx)
	var tidiers sync.WaitGroup
	c.eachReplays(func(r *replays) { tidiers.Go(func() { r.tidy(tidying) }) })

	tick := time.NewTicker(commitEvery)
	defer tick.Stop()
	for failures, running := 0, true; running; {
		select {
		case <-tick.C:
			c.gen.report("commit", &failures, c.commit(ctx))
		case <-drained:
			running = false
		}
	}
	stopTidying()
	tidiers.Wait()
	c.finish(ctx)
}

func (c committer) finish(ctx context.Context) {
	lastly := func(step func(*replays, context.Context) error) {
		ctx, cancel := context.WithTimeout(ctx, lastTries)
		defer cancel()
		c.eachReplays(func(r *replays) { _ = step(r, ctx) }) // the next owner does what is left
	}
	lastly((*replays).removeParts)
	if err := wire.Persist(ctx, lastTries, func() error { return c.commit(ctx) }); err != nil {
		c.gen.sub.Logger.WarnContext(ctx, "semel: the last Kafka commit failed, so some finished messages will come again as duplicates", "error", err)
	}
	lastly((*replays).trim)
}

func (c committer) eachReplays(do func(*replays)) {
	for _, p := range c.partitions {
		if p.replays != nil {
			do(p.replays)
		}
	}
}

// commit returns only an error that is worth another try.
func (c committer) commit(ctx context.Context) error {
	offsets := map[wire.Partition]wire.Position{}
	for _, p := range c.partitions {
		if mark := p.ledger.watermark(); mark != *p.committed.Load() {
			offsets[p.Partition] = mark
		}
	}
	if len(offsets) == 0 || c.gen.fenced.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	err := c.gen.share.Commit(ctx, c.gen.layout, offsets)
	if err == nil {
		for _, p := range c.partitions {
			if mark, sent := offsets[p.Partition]; sent {
				p.committed.Store(&mark)
			}
		}
		return nil
	}
	err = fmt.Errorf("commit offsets: %w", err)
	// An unanswered commit may still land, and would undo any that came after it
	// in this generation.
	if errors.Is(err, wire.ErrInDoubt) || errors.Is(err, group.ErrEvicted) || wire.IsFatal(err) {
		c.gen.sub.Logger.WarnContext(ctx, "semel: giving up the Kafka partitions; some finished messages will come again as duplicates", "error", err)
		c.gen.fenced.Store(true)
		c.gen.end(err)
		return nil
	}
	return err
}
