package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/semel-go/semel/brokers/kafka/internal/batch"
	"github.com/semel-go/semel/brokers/kafka/internal/group"
	"github.com/semel-go/semel/brokers/kafka/internal/wire"
	"github.com/semel-go/semel/internal/pause"
)

// A lane is one of the two fetches kept in flight at each broker. A partition
// can't join a long poll that has begun, so it uses the quick lane meanwhile.
// Both return as soon as there is a record.
type lane time.Duration

const (
	// longLane waits on the partitions that have been read to their end.
	longLane = lane(500 * time.Millisecond)
	// quickLane serves all others.
	quickLane = lane(10 * time.Millisecond)
)

// The read-ahead is shared evenly, so a stuck partition takes nothing from the others.
const (
	maxReadAhead  = 32 << 20
	minFetchBytes = 16 << 10
	maxFetchBytes = 1 << 20
)

// A fetcher reads ahead for a generation's partitions. Each holds less than
// fetchBytes, and one fetch more: that many bytes, or one batch if it is larger.
type fetcher struct {
	gen        *generation
	partitions []*partition
	fetchBytes int
	// trouble asks for the leaders to be looked up again.
	trouble chan struct{}
	lanes   sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	brokers map[string]bool // those that have lanes
	clock   uint64          // counts the chunks fetched
}

func newFetcher(g *generation, offsets map[wire.Partition]group.Offset) *fetcher {
	f := &fetcher{gen: g, trouble: make(chan struct{}, 1), brokers: map[string]bool{}}
	f.changed.L = &f.mu
	budget := min(cmp.Or(g.sub.MaxBytes, maxReadAhead), maxReadAhead)
	f.fetchBytes = min(max(budget/max(2*len(offsets), 1), minFetchBytes), maxFetchBytes)
	for _, id := range g.share.Partitions {
		start := offsets[id].Next
		if id.Topic == g.replayTopic && !offsets[id].Ours {
			start = group.NoOffset // a reset of the whole group must not skip waiting replays
		}
		p := &partition{
			Partition: id, fetcher: f, ledger: newLedger(start), arrived: make(chan struct{}, 1),
			next: wire.Position{Offset: max(start.Offset, 0), Epoch: start.Epoch}, placed: start.Offset >= 0,
		}
		p.committed.Store(&start)
		if id.Topic == g.replayTopic {
			p.replays = &replays{gen: g, partition: p}
		}
		f.partitions = append(f.partitions, p)
	}
	return f
}

// route points each partition at its leader. It returns the trouble of one whose
// last fetch failed, if there is any.
func (f *fetcher) route(ctx context.Context, layout wire.Layout) (trouble error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.changed.Broadcast()
	for _, p := range f.partitions {
		leader, err := layout.Leader(p.Partition)
		if err = cmp.Or(err, p.err); err != nil {
			trouble = fmt.Errorf("fetch %v: %w", p.Partition, err)
		}
		p.leader = leader
		if addr := leader.Addr; addr != "" && !f.brokers[addr] {
			f.brokers[addr] = true
			f.lanes.Go(func() { f.run(ctx, addr, longLane) })
			f.lanes.Go(func() { f.run(ctx, addr, quickLane) })
		}
	}
	return trouble
}

// wait returns when the lanes have seen that their context has ended.
func (f *fetcher) wait() {
	f.mu.Lock()
	f.changed.Broadcast()
	f.mu.Unlock()
	f.lanes.Wait()
}

func (f *fetcher) run(ctx context.Context, addr string, l lane) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var picked []*partition
	for ctx.Err() == nil {
		picked = f.pick(picked[:0], addr, l)
		if len(picked) == 0 {
			f.changed.Wait()
			continue
		}
		asks := make([]wire.Ask, len(picked))
		for i, p := range picked {
			asks[i] = wire.Ask{Partition: p.Partition, Position: p.next, Leader: p.leader, Checked: p.checked == p.leader}
		}
		f.mu.Unlock()
		answers := f.fetch(ctx, addr, asks, l)
		f.mu.Lock()
		for i, p := range picked {
			if l == longLane && p.pollAt == addr {
				p.pollAt = ""
			}
			// Both lanes may have asked for it. The first answer counts.
			if p.next == asks[i].Position && ctx.Err() == nil {
				f.accept(p, asks[i].Leader, answers[i])
			}
		}
		f.changed.Broadcast()
	}
}

// fetch doesn't spin on a broker that has nothing and answers at once.
func (f *fetcher) fetch(ctx context.Context, addr string, asks []wire.Ask, l lane) []wire.Answer {
	start := time.Now()
	answers := f.gen.client.Fetch(ctx, addr, asks, f.fetchBytes, time.Duration(l))
	if !slices.ContainsFunc(answers, func(a wire.Answer) bool { return a.Chunk.Next != a.Chunk.From }) {
		pause.For(ctx, time.Duration(quickLane)-time.Since(start))
	}
	return answers
}

// pick fills picked with the partitions for a lane's next fetch, the longest unserved first.
func (f *fetcher) pick(picked []*partition, addr string, l lane) []*partition {
	for _, p := range f.partitions {
		switch {
		case p.leader.Addr != addr || p.buffered >= f.fetchBytes:
		case l == longLane && p.caughtUp:
			p.pollAt = addr
			picked = append(picked, p)
		case l == quickLane && p.pollAt != addr:
			picked = append(picked, p)
		}
	}
	slices.SortFunc(picked, func(a, b *partition) int { return cmp.Compare(a.servedAt, b.servedAt) })
	return picked
}

func (f *fetcher) accept(p *partition, from wire.Leader, answer wire.Answer) {
	if p.err = answer.Err; p.err != nil {
		if wire.IsFatal(p.err) || errors.Is(p.err, batch.ErrUnreadable) {
			f.gen.end(wire.Fatal(fmt.Errorf("fetch %v: %w", p.Partition, p.err)))
		}
		p.leader, p.caughtUp = wire.Leader{}, false
		signal(f.trouble)
		return
	}
	chunk := answer.Chunk
	p.checked, p.caughtUp = from, chunk.Next >= answer.End
	if chunk.Next == p.next.Offset && (p.placed || answer.End == wire.Unknown) {
		return
	}
	if chunk.Size() == 0 && p.placed {
		f.reportJump(p, chunk.Next, answer.End)
	}
	f.clock++
	p.next, p.placed, p.servedAt = wire.Position{Offset: chunk.Next, Epoch: chunk.Epoch}, true, f.clock
	p.chunks, p.buffered = append(p.chunks, chunk), p.buffered+chunk.Size()
	signal(p.arrived)
}

func (f *fetcher) reportJump(p *partition, start, end int64) {
	log := f.gen.sub.Logger.With("topic", p.Topic, "partition", p.Index)
	if p.next.Offset > start {
		log.Error("semel: the Kafka log lacks what came before the group's offset, so it was cut or replaced; going back to read what it holds now",
			"offset", p.next.Offset, "start", start, "end", end)
	} else if p.replays == nil { // replays are deleted only once they are settled
		log.Error("semel: Kafka deleted records before they were read; going on from the oldest that is left",
			"from", p.next.Offset, "to", start-1, "skipped", start-p.next.Offset)
	}
}

// peek waits for p's oldest chunk, which counts as read ahead until it is popped.
func (f *fetcher) peek(ctx context.Context, p *partition) (batch.Chunk, bool) {
	for {
		f.mu.Lock()
		chunks := p.chunks
		f.mu.Unlock()
		if len(chunks) > 0 {
			return chunks[0], true
		}
		select {
		case <-p.arrived:
		case <-ctx.Done():
			return batch.Chunk{}, false
		}
	}
}

func (f *fetcher) pop(p *partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p.buffered >= f.fetchBytes {
		f.changed.Broadcast()
	}
	p.buffered -= p.chunks[0].Size()
	p.chunks[0], p.chunks = batch.Chunk{}, p.chunks[1:]
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
