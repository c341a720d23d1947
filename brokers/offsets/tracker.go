// Package offsets helps a [consumer.Source] for a log, such as Kafka or Kinesis, in
// which one committed offset stands for all the records before it.
//
// The engine finishes messages in any order. A [Tracker] turns their acknowledgements
// into the offset that is safe to commit.
package offsets

import (
	"sync"

	"github.com/semel-go/semel/consumer"
)

// A Tracker knows how far one partition's work is finished. It holds only the
// unfinished offsets, so a stuck record costs no more memory as others pass it.
// Make one with [NewTracker]. It is safe for concurrent use.
type Tracker struct {
	mu sync.Mutex
	// unfinished is the sentinel of a ring of receipts, in the order of their offsets.
	unfinished receipt
	next       int64
}

// NewTracker returns a Tracker for a partition that is read from the offset next.
func NewTracker(next int64) *Tracker {
	t := &Tracker{next: next}
	t.unfinished.before, t.unfinished.after = &t.unfinished, &t.unfinished
	return t
}

// Track notes that the record at offset is being delivered, and returns the receipt
// for [consumer.Partition.Deliver]. Offsets may have gaps. One that goes back has
// the effect of [Tracker.MoveTo].
func (t *Tracker) Track(offset int64) consumer.Receipt {
	r := &receipt{tracker: t, offset: offset, after: &t.unfinished}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forgetFrom(offset)
	r.before = t.unfinished.before
	r.before.after, t.unfinished.before, t.next = r, r, offset+1
	return r
}

// MoveTo notes that reading goes on at next. Move forward over offsets that hold
// nothing to deliver. Move back when records will be delivered again, or the log
// was cut: the receipts from next on then count for nothing.
func (t *Tracker) MoveTo(next int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forgetFrom(next)
	t.next = next
}

func (t *Tracker) forgetFrom(offset int64) {
	for t.unfinished.before != &t.unfinished && t.unfinished.before.offset >= offset {
		t.unfinished.before.unlink()
	}
}

// Next returns the first offset that is neither delivered nor passed over.
func (t *Tracker) Next() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.next
}

// Watermark returns the offset to commit. Everything before it is finished, and a
// reader that starts there misses nothing.
func (t *Tracker) Watermark() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if oldest := t.unfinished.after; oldest != &t.unfinished {
		return oldest.offset
	}
	return t.next
}

type receipt struct {
	tracker       *Tracker
	offset        int64
	before, after *receipt // nil once it has left the ring
}

func (r *receipt) Ack() {
	r.tracker.mu.Lock()
	defer r.tracker.mu.Unlock()
	r.unlink()
}

func (r *receipt) unlink() {
	if r.after != nil {
		r.before.after, r.after.before = r.after, r.before
		r.before, r.after = nil, nil
	}
}
