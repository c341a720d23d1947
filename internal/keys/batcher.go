package keys

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/semel-go/semel/store/driver"
)

const (
	maxBatchWrites = 1024
	maxBatchBytes  = 4 << 20

	// A caller whose context has ended still waits for its reply, for this many checks.
	// Knowing what became of a write spares others the wait for a lease.
	graceChecks = 4
	checkEvery  = 250 * time.Millisecond
)

// A batcher lets concurrent callers share driver calls. It sends at once when it
// is idle, and gathers while calls are in flight. It has no goroutine when idle.
type batcher struct {
	call   roundTripper
	closed context.Context

	mu    sync.Mutex
	queue []batchItem
	slots []batch
	// calls counts the slots in use, and sending the writes in their batches.
	calls, sending int
	// load is about how many writes have lately been queued or in flight at once.
	load int
	// watching reports that a check of the callers' contexts is due.
	watching bool
}

// A caller is the writes of one roundTrip, which may go out in several calls. The batcher
// touches it only under its mutex, and not at all once it is abandoned.
type caller struct {
	ctx      context.Context
	writes   []driver.Write
	outcomes []driver.Swapped
	left     int
	// late counts the checks that found its context ended.
	late int
	over sync.WaitGroup
}

func (t *caller) abandoned() bool { return t.late >= graceChecks }

// A batchItem is one write of a caller.
type batchItem struct {
	caller *caller
	index  int
	id     driver.ID
}

// A batch is what one slot is sending. A free slot has no items.
type batch struct {
	items  []batchItem
	writes []driver.Write
	ctx    context.Context
	cancel context.CancelFunc
}

func (b *batcher) roundTrip(ctx context.Context, writes []driver.Write) ([]driver.Swapped, error) {
	if len(writes) == 0 {
		return nil, nil
	}
	t := &caller{ctx: ctx, writes: writes, outcomes: make([]driver.Swapped, len(writes)), left: len(writes)}
	t.over.Add(1)
	next, alone := b.enqueue(t)
	if next != nil && alone {
		// A call that holds nobody else's writes is made here, which spares two wake-ups.
		next = b.send(next)
	}
	if next != nil {
		go b.flush(next)
	}

	t.over.Wait()
	if t.abandoned() {
		return nil, context.Cause(ctx)
	}
	return t.outcomes, nil
}

func (b *batcher) enqueue(t *caller) (next *batch, alone bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	alone = len(b.queue) == 0
	for i := range t.writes {
		b.queue = append(b.queue, batchItem{t, i, t.writes[i].ID})
	}
	b.load = max(b.load, len(b.queue)+b.sending)
	if !b.watching {
		b.watching = true
		time.AfterFunc(checkEvery, b.checkCallers)
	}
	return b.take(), alone
}

// flush makes calls for as long as there are batches worth sending.
func (b *batcher) flush(next *batch) {
	for next != nil {
		next = b.send(next)
	}
}

// send makes the call, wakes the callers that it completes, and takes the next batch.
func (b *batcher) send(sent *batch) (next *batch) {
	outcomes, err := b.call(sent.ctx, sent.writes)
	sent.cancel()
	clear(sent.writes)

	b.mu.Lock()
	defer b.mu.Unlock()
	for i, it := range sent.items {
		switch {
		case it.caller.abandoned():
			continue
		case err != nil:
			it.caller.outcomes[it.index] = driver.Swapped{Err: err}
		default:
			it.caller.outcomes[it.index] = outcomes[i]
		}
		if it.caller.left--; it.caller.left == 0 {
			it.caller.over.Done()
		}
	}
	b.load = max(b.load*7/8, len(b.queue)+b.sending)
	b.calls, b.sending = b.calls-1, b.sending-len(sent.items)
	clear(sent.items)
	sent.items = sent.items[:0]
	return b.take()
}

// take fills a free slot with queued writes, if they are worth a call. Beside one
// that is in flight they must be a fair part of the load: a few large batches that
// overlap keep the server busy, and many small ones waste its time.
func (b *batcher) take() *batch {
	if b.calls == len(b.slots) || b.calls > 0 && len(b.queue) < min(b.load/len(b.slots), maxBatchWrites) {
		return nil
	}
	next := &b.slots[slices.IndexFunc(b.slots, func(slot batch) bool { return len(slot.items) == 0 })]
	items, size, taken := next.items, 0, 0
	for ; taken < len(b.queue) && len(items) < maxBatchWrites && size < maxBatchBytes; taken++ {
		if it := b.queue[taken]; !it.caller.abandoned() {
			items = append(items, it)
			size += len(it.caller.writes[it.index].Data)
		}
	}
	b.queue = slices.Delete(b.queue, 0, taken)
	if len(items) == 0 {
		return nil
	}
	slices.SortFunc(items, func(x, y batchItem) int { return compareIDs(&x.id, &y.id) })

	next.items, next.writes = items[:0], next.writes[:0]
	for _, it := range items {
		if n := len(next.items); n > 0 && next.items[n-1].id == it.id {
			b.queue = append(b.queue, it) // An ID appears once in a swap.
			continue
		}
		next.items, next.writes = append(next.items, it), append(next.writes, it.caller.writes[it.index])
	}
	next.ctx, next.cancel = context.WithTimeout(b.closed, callTimeout)
	b.calls, b.sending = b.calls+1, b.sending+len(next.items)
	return next
}

// checkCallers lets go of the callers whose grace is over, and ends the calls that nobody
// waits for. One timer costs less than each caller's watching its own context.
func (b *batcher) checkCallers() {
	b.mu.Lock()
	defer b.mu.Unlock()
	waiting := slices.Clone(b.queue)
	for _, slot := range b.slots {
		waiting = append(waiting, slot.items...)
	}
	ended := map[*caller]bool{}
	for _, it := range waiting {
		if !it.caller.abandoned() && it.caller.ctx.Err() != nil {
			ended[it.caller] = true
		}
	}
	for t := range ended {
		if t.late++; t.abandoned() {
			t.over.Done()
		}
	}
	for _, slot := range b.slots {
		if len(slot.items) > 0 && !slices.ContainsFunc(slot.items, func(it batchItem) bool { return !it.caller.abandoned() }) {
			slot.cancel()
		}
	}
	if b.watching = len(waiting) > 0; b.watching {
		time.AfterFunc(checkEvery, b.checkCallers)
	}
}
