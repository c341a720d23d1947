package store

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	maxBatchWrites = 1024
	maxBatchBytes  = 4 << 20

	// grace is how long a caller whose context has ended still waits for its
	// reply. Knowing what became of a write spares others the wait for a lease.
	grace = time.Second
)

// A batcher lets concurrent callers share driver calls. It sends at once while a
// slot is free, and gathers while none is. It has no goroutine when idle.
type batcher struct {
	call func([]Write) ([]Swapped, error)

	mu    sync.Mutex
	free  int
	queue []item
}

// A trip is one caller's writes. They may go out in several calls.
type trip struct {
	writes   []Write
	outcomes []Swapped
	done     chan struct{}

	// Guarded by the batcher's mutex.
	left      int
	abandoned bool
}

// An item is one write of a trip.
type item struct {
	trip  *trip
	index int
}

func (i item) write() *Write { return &i.trip.writes[i.index] }

func (b *batcher) roundTrip(ctx context.Context, writes []Write) ([]Swapped, error) {
	if len(writes) == 0 {
		return nil, nil
	}
	t := &trip{writes: writes, outcomes: make([]Swapped, len(writes)), done: make(chan struct{}), left: len(writes)}
	b.mu.Lock()
	for i := range writes {
		b.queue = append(b.queue, item{t, i})
	}
	if b.free > 0 {
		b.free--
		go b.flush()
	}
	b.mu.Unlock()

	select {
	case <-t.done:
		return t.outcomes, nil
	case <-ctx.Done():
	}
	select {
	case <-t.done:
		return t.outcomes, nil
	case <-time.After(grace):
	}
	b.mu.Lock()
	t.abandoned = true
	b.mu.Unlock()
	return nil, context.Cause(ctx)
}

// flush holds one slot, and makes calls until nothing is queued.
func (b *batcher) flush() {
	var batch []item
	for {
		if batch = b.next(batch); len(batch) == 0 {
			return
		}
		batch = b.distinct(batch)
		writes := make([]Write, len(batch))
		for i, it := range batch {
			writes[i] = *it.write()
		}
		outcomes, err := b.call(writes)
		for i, it := range batch {
			if err != nil {
				it.trip.outcomes[it.index].Err = err
			} else {
				it.trip.outcomes[it.index] = outcomes[i]
			}
		}
	}
}

// next wakes the callers that the last batch completed, and takes another. If
// there is none it gives up the slot.
func (b *batcher) next(last []item) []item {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, it := range last {
		if it.trip.left--; it.trip.left == 0 {
			close(it.trip.done)
		}
	}
	batch, size, taken := last[:0], 0, 0
	for ; taken < len(b.queue) && len(batch) < maxBatchWrites && size < maxBatchBytes; taken++ {
		if it := b.queue[taken]; !it.trip.abandoned {
			batch = append(batch, it)
			size += len(it.write().Data)
		}
	}
	b.queue = slices.Delete(b.queue, 0, taken)
	if len(batch) == 0 {
		b.free++
	}
	return batch
}

// distinct sorts the batch by ID, and puts back any second write to an ID.
func (b *batcher) distinct(batch []item) []item {
	slices.SortFunc(batch, func(x, y item) int { return compareIDs(&x.write().ID, &y.write().ID) })
	var repeats []item
	kept := batch[:1]
	for _, it := range batch[1:] {
		if it.write().ID == kept[len(kept)-1].write().ID {
			repeats = append(repeats, it)
		} else {
			kept = append(kept, it)
		}
	}
	if len(repeats) > 0 {
		b.mu.Lock()
		b.queue = append(b.queue, repeats...)
		b.mu.Unlock()
	}
	return kept
}
