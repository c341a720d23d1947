package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/semel-go/semel/internal/pause"
)

const (
	maxBatchWrites = 1024
	maxBatchBytes  = 4 << 20

	// grace is how long a caller whose context has ended still waits for its
	// reply. Knowing what became of a write spares others the wait for a lease.
	grace = time.Second
)

// A batcher lets concurrent callers share driver calls. It sends at once when it
// is idle, and gathers while calls are in flight. It has no goroutine when idle.
type batcher struct {
	call   driverCall
	closed context.Context
	slots  int

	mu    sync.Mutex
	queue []item
	// calls counts the slots in use, and sending the writes in their batches.
	calls, sending int
	// load is about how many writes have lately been queued or in flight at once.
	load int
}

// A trip is one caller's writes, which may go out in several calls. The batcher
// touches it only under its mutex, and not at all once it is abandoned.
type trip struct {
	writes    []Write
	outcomes  []Swapped
	left      int
	abandoned bool
	done      chan struct{}
}

// An item is one write of a trip.
type item struct {
	trip  *trip
	index int
	id    ID
}

// A batch is what one slot is sending.
type batch struct {
	items  []item
	writes []Write
}

func (b *batcher) roundTrip(ctx context.Context, writes []Write, outcomes []Swapped) error {
	if len(writes) == 0 {
		return nil
	}
	t := &trip{writes: writes, outcomes: outcomes, left: len(writes), done: make(chan struct{})}
	b.mu.Lock()
	alone := len(b.queue) == 0
	for i := range writes {
		b.queue = append(b.queue, item{t, i, writes[i].ID})
	}
	b.load = max(b.load, len(b.queue)+b.sending)
	next, started := b.take(batch{})
	b.mu.Unlock()

	switch {
	case started && alone:
		b.sendOwn(ctx, next)
	case started:
		go b.flush(next)
	}
	return b.await(ctx, t)
}

// sendOwn makes a call that holds nobody else's writes on the caller's goroutine,
// which spares it two wake-ups.
func (b *batcher) sendOwn(ctx context.Context, own batch) {
	callCtx, cancel := context.WithTimeout(b.closed, callTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if pause.For(callCtx, grace) {
			cancel()
		}
	})()
	if next, more := b.send(callCtx, own); more {
		go b.flush(next)
	}
}

// flush makes calls for as long as there are batches worth sending.
func (b *batcher) flush(next batch) {
	for more := true; more; {
		ctx, cancel := context.WithTimeout(b.closed, callTimeout)
		next, more = b.send(ctx, next)
		cancel()
	}
}

func (b *batcher) await(ctx context.Context, t *trip) error {
	select {
	case <-t.done:
		return nil
	case <-ctx.Done():
	}
	select {
	case <-t.done:
		return nil
	case <-time.After(grace):
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	t.abandoned = true
	return context.Cause(ctx)
}

// send makes the call, wakes the callers that it completes, and takes the next batch.
func (b *batcher) send(ctx context.Context, sent batch) (next batch, ok bool) {
	outcomes, err := b.call(ctx, sent.writes)

	b.mu.Lock()
	defer b.mu.Unlock()
	for i, it := range sent.items {
		switch {
		case it.trip.abandoned:
		case err != nil:
			it.trip.outcomes[it.index] = Swapped{Err: err}
		default:
			it.trip.outcomes[it.index] = outcomes[i]
		}
		if it.trip.left--; it.trip.left == 0 {
			close(it.trip.done)
		}
	}
	b.load = max(b.load*7/8, len(b.queue)+b.sending)
	b.calls, b.sending = b.calls-1, b.sending-len(sent.items)
	return b.take(sent)
}

// take fills spare with queued writes and takes a slot, if they are worth a call.
// Beside one that is in flight they must be a fair part of the load: a few large
// batches that overlap keep the server busy, and many small ones waste its time.
func (b *batcher) take(spare batch) (next batch, ok bool) {
	if b.calls == b.slots || b.calls > 0 && len(b.queue) < min(b.load/b.slots, maxBatchWrites) {
		return batch{}, false
	}
	items, size, taken := slices.Grow(spare.items[:0], min(len(b.queue), maxBatchWrites)), 0, 0
	for ; taken < len(b.queue) && len(items) < maxBatchWrites && size < maxBatchBytes; taken++ {
		if it := b.queue[taken]; !it.trip.abandoned {
			items = append(items, it)
			size += len(it.trip.writes[it.index].Data)
		}
	}
	b.queue = slices.Delete(b.queue, 0, taken)
	slices.SortFunc(items, func(x, y item) int { return compareIDs(&x.id, &y.id) })

	next.items, next.writes = items[:0], slices.Grow(spare.writes[:0], len(items))
	for _, it := range items {
		if n := len(next.items); n > 0 && next.items[n-1].id == it.id {
			b.queue = append(b.queue, it) // An ID appears once in a swap.
			continue
		}
		next.items, next.writes = append(next.items, it), append(next.writes, it.trip.writes[it.index])
	}
	if len(next.items) == 0 {
		return batch{}, false
	}
	b.calls, b.sending = b.calls+1, b.sending+len(next.items)
	return next, true
}
