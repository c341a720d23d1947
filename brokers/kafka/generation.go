package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/semel-go/semel/brokers/kafka/internal/group"
	"github.com/semel-go/semel/brokers/kafka/internal/wire"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/store"
)

const layoutEvery = 2 * time.Second

var errTopicChanged = errors.New("a topic has changed")

// A generation works through one share of the partitions, from a rebalance to the next.
type generation struct {
	*feed
	in     consumer.Intake
	share  *group.Generation
	layout wire.Layout    // at the start; its IDs say which topics the offsets are in
	counts map[string]int // the partitions in each topic, when they were shared out

	stop  context.CancelCauseFunc
	fatal atomic.Pointer[error]
	// fenced is set once a further commit could do harm.
	fenced atomic.Bool
}

func newGeneration(f *feed, in consumer.Intake, share *group.Generation, layout wire.Layout) *generation {
	g := &generation{feed: f, in: in, share: share, layout: layout, counts: map[string]int{}}
	for name, topic := range layout.Topics {
		g.counts[name] = len(topic.Leaders)
	}
	maps.Copy(g.counts, share.Counts)
	return g
}

// end starts to give up the partitions. A fatal cause outranks an earlier one.
func (g *generation) end(cause error) {
	if wire.IsFatal(cause) {
		g.fatal.CompareAndSwap(nil, &cause)
	}
	g.stop(cause)
}

// run returns why the generation ended, once its work is drained and committed.
// Heartbeats go on until then, so a slow handler doesn't cost the membership.
func (g *generation) run(ctx context.Context) error {
	alive, release := context.WithCancel(context.WithoutCancel(ctx))
	ctx, g.stop = context.WithCancelCause(ctx)
	var heart sync.WaitGroup
	heart.Go(func() { g.keepAlive(alive) })
	g.serve(ctx, alive)
	release()
	heart.Wait()
	if cause := g.fatal.Load(); cause != nil {
		return *cause
	}
	return context.Cause(ctx)
}

func (g *generation) keepAlive(ctx context.Context) {
	failures := 0
	err := g.share.KeepAlive(ctx, func(err error) {
		if errors.Is(err, kafkago.RebalanceInProgress) || wire.IsFatal(err) {
			g.end(err)
			err = nil
		}
		g.report("group", &failures, err)
	})
	if err != nil {
		g.sub.Logger.WarnContext(ctx, "semel: lost the Kafka partitions, and will join the group again", "error", err)
		g.end(err)
	}
}

// report counts failures in a row, and tells the engine when they are an outage.
func (g *generation) report(part string, failures *int, err error) {
	if err == nil {
		*failures = 0
		g.in.Outage(part, nil)
	} else if *failures++; *failures > quietFailures {
		g.in.Outage(part, fmt.Errorf("kafka: %w", err))
	}
}

// serve delivers until ctx ends. alive outlasts it, for the last commit.
func (g *generation) serve(ctx, alive context.Context) {
	offsets, err := g.committed(ctx)
	if err != nil {
		g.end(err)
		return
	}
	fetcher := newFetcher(g, offsets)
	committer := committer{g, fetcher.partitions}
	var working, committing sync.WaitGroup
	for _, p := range fetcher.partitions {
		flow := g.in.Assign()
		working.Go(func() {
			defer flow.Drain()
			if err := g.deliver(ctx, p, flow); err != nil {
				g.end(err)
			}
		})
	}
	drained := make(chan struct{})
	committing.Go(func() { committer.run(alive, drained) })
	g.watch(ctx, fetcher)
	fetcher.wait()
	working.Wait()
	close(drained)
	committing.Wait()
	for _, part := range []string{"fetch", "commit", "replay"} {
		g.in.Outage(part, nil)
	}
}

func (g *generation) committed(ctx context.Context) (offsets map[wire.Partition]group.Offset, err error) {
	failures := 0
	err = wire.Persist(ctx, store.Forever, func() error {
		offsets, err = g.member.Committed(ctx, g.layout, g.share.Partitions)
		g.report("commit", &failures, err)
		return err
	})
	return offsets, err
}

// watch keeps the fetcher pointed at the leaders until ctx ends, and ends the
// generation when a topic gains partitions, goes or is replaced.
func (g *generation) watch(ctx context.Context, fetcher *fetcher) {
	topics := slices.Collect(maps.Keys(g.counts))
	for troubles, failures := 0, 0; ctx.Err() == nil; {
		layout, err := g.client.Layout(ctx, topics...)
		if err == nil {
			err = g.compare(layout)
		}
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errTopicChanged), wire.IsFatal(err):
			g.end(err)
			return
		case err == nil:
			err = fetcher.route(ctx, layout)
		}
		g.report("fetch", &failures, err)
		if err != nil {
			troubles++
			pause.For(ctx, pause.After(troubles))
			continue
		}
		troubles = 0
		select {
		case <-fetcher.trouble:
		case <-time.After(layoutEvery):
		case <-ctx.Done():
		}
	}
}

func (g *generation) compare(layout wire.Layout) error {
	for name, count := range g.counts {
		topic := layout.Topics[name]
		old, ours := g.layout.Topics[name]
		switch {
		case isMissing(topic.Err) && count > 0:
			// These offsets would be wrong in a new topic of the same name.
			g.fenced.Store(true)
			return fmt.Errorf("%w: %s is gone", errTopicChanged, name)
		case ours && topic.ID.Known() && topic.ID != old.ID:
			if old.ID.Known() {
				g.fenced.Store(true)
				g.sub.Logger.Warn("semel: the Kafka topic was deleted and created again; reading the new one from its start", "topic", name)
			}
			return fmt.Errorf("%w: %s has the ID %v", errTopicChanged, name, topic.ID)
		case topic.Err == nil && len(topic.Leaders) != count:
			return fmt.Errorf("%w: %s has %d", errTopicChanged, name, len(topic.Leaders))
		}
	}
	return nil
}
