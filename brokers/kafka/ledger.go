package kafka

import "sync"

// A ledger knows how far a partition's work is finished. It holds only the
// unfinished offsets, so one stuck record costs no more as others pass it.
type ledger struct {
	mu sync.Mutex
	// pending is the sentinel of a ring in offset order.
	pending receipt
	// next is the first offset not yet delivered or passed over.
	next int64
}

// A receipt is one unfinished offset.
type receipt struct {
	ledger        *ledger
	offset        int64
	before, after *receipt // nil once it has left the ring
}

func newLedger(next int64) *ledger {
	l := &ledger{next: next}
	l.pending.before, l.pending.after = &l.pending, &l.pending
	return l
}

// open notes a delivery, at an offset above all earlier ones.
func (l *ledger) open(offset int64) *receipt {
	r := &receipt{ledger: l, offset: offset, after: &l.pending}
	l.mu.Lock()
	defer l.mu.Unlock()
	r.before = l.pending.before
	r.before.after, l.pending.before, l.next = r, r, offset+1
	return r
}

// Ack implements consumer.Receipt.
func (r *receipt) Ack() {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	r.unlink()
}

func (r *receipt) unlink() {
	if r.after != nil {
		r.before.after, r.after.before = r.after, r.before
		r.before, r.after = nil, nil
	}
}

// moveTo notes that nothing is left to deliver before next. Moving back means
// that the log was cut or replaced, so the unfinished offsets name nothing now.
func (l *ledger) moveTo(next int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for next < l.next && l.pending.after != &l.pending {
		l.pending.after.unlink()
	}
	l.next = next
}

// watermark is the offset to commit: everything before it is finished.
func (l *ledger) watermark() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if first := l.pending.after; first != &l.pending {
		return first.offset
	}
	return l.next
}
