package store

import (
	"context"
	"sync"
	"time"

	"github.com/semel-go/semel/observe"
)

// A Claim is a tentative hold on a key. The store renews it until it is committed
// or released. Its methods are safe for concurrent use.
type Claim struct {
	store            *Store
	id               ID
	scope            Scope
	fingerprint      Fingerprint
	delivery         uint64
	lease, retention time.Duration
	holder           uint64

	// Fixed once the key is acquired.
	fence uint64
	history
	perch *perch

	mu       sync.Mutex
	revision Revision
	alone    bool
	// renewed is when the latest confirmed write was sent.
	renewed  time.Time
	renewing bool
	// shared is set once the keeper has taken the claim for a renewal.
	shared bool
	// ending is set once a commit or a release is under way.
	ending bool
	lost   bool
	cancel context.CancelCauseFunc
}

// ID returns the record's ID, which suits a downstream idempotency key.
func (c *Claim) ID() ID { return c.id }

// Fence returns a number that is higher for each new holder of the key.
func (c *Claim) Fence() uint64 { return c.fence }

// Reclaimed reports whether an earlier holder died or was cut off while it had
// the key, so that the work may already have happened.
func (c *Claim) Reclaimed() bool { return c.abandoned > 0 }

// Abandoned returns how many earlier claims on the key lapsed, and how many of
// those had been through [Store.Isolate].
func (c *Claim) Abandoned() (total, isolated uint64) { return c.abandoned, c.abandonedAlone }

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

// tick is how often the keeper looks at the claim. Renewal and loss both come a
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
	renew := !c.renewing && elapsed > c.lease/3-c.tick()
	c.renewing, c.shared = c.renewing || renew, c.shared || renew
	return renew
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

// start sets t up to change the claim's record, as it was last written. It is new, or acquired the claim.
func (c *Claim) start(t *transition, rule rule, detail []byte) *transition {
	c.mu.Lock()
	defer c.mu.Unlock()
	t.claim, t.rule, t.detail = c, rule, detail
	v := &t.seen
	v.revision, v.state, v.alone, v.fence, v.holder, v.lease = c.revision, StateClaimed, c.alone, c.fence, c.holder, c.lease
	v.fingerprint, v.history, v.scope, v.detail = c.fingerprint, c.history, c.scope, c.store.instance
	return t
}

// end sets t up to commit or release the claim.
func (c *Claim) end(t *transition, rule rule, detail []byte) *transition {
	c.mu.Lock()
	c.ending = true
	c.mu.Unlock()
	return c.start(t, rule, detail)
}

// extended takes in the outcome of a renewal, and reports whether the claim is
// gone from the store.
func (c *Claim) extended(t *transition) (gone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	gone = t.err == nil && !t.wrote
	switch {
	case t.wrote && !t.sent.Before(c.renewed):
		c.revision, c.alone, c.renewed = t.seen.revision, t.seen.alone, t.sent
	case gone && !c.ending: // Otherwise the renewal merely met the claim's own end.
		c.loseLocked()
	}
	return gone
}
