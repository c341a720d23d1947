package kafka

import (
	"sync"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
)

// A ledger knows how far a partition's work is finished. It holds only the
// unfinished offsets, so one stuck record costs no more as others pass it.
type ledger struct {
	mu sync.Mutex
	// pending is the sentinel of a ring in offset order.
	pending receipt
	// next is the first offset not yet delivered or passed over.
	next int64
	// epoch is that of the newest batch seen. A log that has it up to some offset has
	// all that was read before that offset, so it serves for every watermark.
	epoch int32
}

// A receipt is one unfinished offset.
type receipt struct {
	ledger        *ledger
	offset        int64
	before, after *receipt // nil once it has left the ring
}

func newLedger(start wire.Position) *ledger {
	l := &ledger{next: start.Offset, epoch: start.Epoch}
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

// moveTo notes that nothing is left to deliver before next. Moving back means that
// the log was cut or replaced, so the unfinished offsets from there name nothing now.
func (l *ledger) moveTo(next int64, epoch int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.pending.before != &l.pending && l.pending.before.offset >= next {
		l.pending.before.unlink()
	}
	l.next, l.epoch = next, epoch
}

// watermark is the position to commit: everything before it is finished.
func (l *ledger) watermark() wire.Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	mark := wire.Position{Offset: l.next, Epoch: l.epoch}
	if first := l.pending.after; first != &l.pending {
		mark.Offset = first.offset
	}
	return mark
}
