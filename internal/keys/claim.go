package keys

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store/driver"
)

// A Claim is a tentative hold on a key. The store renews it until it is committed
// or released. Its methods are safe for concurrent use.
type Claim struct {
	store            *Store
	id               driver.ID
	scope            Scope
	fingerprint      canon.Fingerprint
	delivery         uint64
	lease, retention time.Duration
	holder           uint64

	// Fixed once the key is acquired.
	fence uint64
	history

	// inTx is set while a transaction has locked the record, and committed once that has made it done.
	inTx, committed atomic.Bool

	mu       sync.Mutex
	revision driver.Revision
	alone    bool
	// renewed is when the latest confirmed write was sent.
	renewed  time.Time
	renewing bool
	// ending is set once a commit or a release is under way.
	ending bool
	lost   bool
	cancel context.CancelCauseFunc
}

// ID returns the record's ID, which suits a downstream idempotency key.
func (c *Claim) ID() driver.ID { return c.id }

// Fence returns a number that is higher for each new holder of the key.
func (c *Claim) Fence() uint64 { return c.fence }

// Reclaimed reports whether an earlier holder died or was cut off while it had
// the key, so that the work may already have happened.
func (c *Claim) Reclaimed() bool { return c.abandoned > 0 }

// Abandoned returns how many earlier claims on c's key lapsed, and how many of
// those had been through [Store.MarkAlone].
func Abandoned(c *Claim) (total, alone uint64) { return c.abandoned, c.abandonedAlone }

// Err returns [ErrLeaseLost] once the claim could not be renewed in time, by this
// process's monotonic clock, or was found in other hands. Until then it is nil.
func (c *Claim) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.loseIfOverdue(time.Since(c.renewed)); c.lost {
		return ErrLeaseLost
	}
	return nil
}

// Context returns a context for the work, which ends with the cause
// [ErrLeaseLost] if the claim is lost. Call it once, and stop when the work ends.
func (c *Claim) Context(parent context.Context) (ctx context.Context, stop context.CancelCauseFunc) {
	ctx, stop = context.WithCancelCause(parent)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancel = stop
	if c.lost {
		stop(ErrLeaseLost)
	}
	return ctx, stop
}

// tick is how often the renewer looks at the claim. Renewal and loss both come a
// tick early, so that the handler is told before anyone else can take the key.
func (c *Claim) tick() time.Duration { return c.lease / 12 }

// loseIfOverdue takes the time since the last renewal. The caller holds the mutex.
func (c *Claim) loseIfOverdue(elapsed time.Duration) {
	if !c.ending && elapsed >= c.lease-c.tick() {
		c.loseLocked()
	}
}

// startRenewal reports whether one is due. It also marks an overdue claim as lost.
func (c *Claim) startRenewal(now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	elapsed := now.Sub(c.renewed)
	c.loseIfOverdue(elapsed)
	renew := !c.renewing && !c.inTx.Load() && elapsed > c.lease/3-c.tick()
	c.renewing = c.renewing || renew
	return renew
}

func (c *Claim) setInTx(in bool) {
	if c != nil {
		c.inTx.Store(in)
	}
}

func (c *Claim) lose() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loseLocked()
}

func (c *Claim) loseLocked() {
	if c.lost {
		return
	}
	c.lost = true
	if c.cancel != nil {
		c.cancel(ErrLeaseLost)
	}
	c.store.options.Observer.Observe(observe.Event{Kind: observe.LeaseLost, Count: 1})
}

// change makes t a rule for the claim's record, as that was last written.
func (c *Claim) change(t *transition, rule rule, detail []byte) *transition {
	c.mu.Lock()
	defer c.mu.Unlock()
	t.claim, t.rule, t.detail = c, rule, detail
	t.seen = view{revision: c.revision, record: record{
		state: StateClaimed, alone: c.alone, fence: c.fence, holder: c.holder, lease: c.lease,
		fingerprint: c.fingerprint, history: c.history, scope: c.scope, detail: c.store.instance,
	}}
	if c.committed.Load() {
		t.seen.state, t.seen.detail = StateDone, nil
	}
	return t
}

// end is change for a commit or a release.
func (c *Claim) end(t *transition, rule rule, detail []byte) {
	c.mu.Lock()
	c.ending = true
	c.mu.Unlock()
	c.change(t, rule, detail)
}

// extended takes in the outcome of a renewal, and reports whether the claim is
// gone from the store.
func (c *Claim) extended(t *transition) (gone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	gone, c.renewing = t.err == nil && !t.wrote, false
	switch {
	case t.wrote && !t.sent.Before(c.renewed):
		c.revision, c.alone, c.renewed = t.seen.revision, t.seen.alone, t.sent
	case gone && !c.ending: // Otherwise the renewal merely met the claim's own end.
		c.loseLocked()
	}
	return gone
}
