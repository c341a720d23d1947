package store

import (
	"context"
	"sync"
	"time"
)

// A keeper renews the claims that are held, in batches, and tells those that it
// can't renew. One timer serves them all, so a quick claim costs no timer.
type keeper struct {
	store *Store

	mu      sync.Mutex
	claims  []*Claim
	timer   *time.Timer
	wakeAt  time.Time // zero while the timer isn't set
	stopped bool
}

func (k *keeper) add(c *Claim) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stopped {
		c.lose()
		return
	}
	k.claims = append(k.claims, c)
	c.slot = len(k.claims)
	k.wakeBy(c.renewed.Add(c.tick()))
}

func (k *keeper) remove(c *Claim) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c.slot == 0 {
		return
	}
	last := len(k.claims) - 1
	moved := k.claims[last]
	k.claims[c.slot-1], moved.slot = moved, c.slot
	k.claims[last], c.slot = nil, 0
	k.claims = k.claims[:last]
}

func (k *keeper) wakeBy(when time.Time) {
	if !k.wakeAt.IsZero() && !when.Before(k.wakeAt) {
		return
	}
	k.wakeAt = when
	if k.timer == nil {
		k.timer = time.AfterFunc(time.Until(when), k.wake)
	} else {
		k.timer.Reset(time.Until(when))
	}
}

func (k *keeper) wake() {
	due, tick := k.inspect()
	if len(due) == 0 {
		return
	}
	// A call that hangs is left behind in time for another try within the lease.
	ctx, cancel := context.WithTimeout(k.store.closed, 2*tick)
	defer cancel()
	k.store.apply(ctx, k.store.renewals, due...)
	for _, t := range due {
		if t.claim.extended(t) {
			k.remove(t.claim)
		}
		t.claim.mu.Lock()
		t.claim.renewing = false
		t.claim.mu.Unlock()
	}
}

// inspect marks overdue claims as lost, sets the timer again, and returns the
// renewals that are due. A lost claim is still renewed while it is ours, because
// its handler may be running yet.
func (k *keeper) inspect() (due []*transition, tick time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.wakeAt = time.Time{}
	if len(k.claims) == 0 {
		return nil, 0
	}
	now, tick := time.Now(), Forever
	for _, c := range k.claims {
		tick = min(tick, c.tick())
		c.mu.Lock()
		elapsed := now.Sub(c.renewed)
		if !c.ending && c.overdue(elapsed) {
			c.loseLocked()
		}
		renew := !c.renewing && elapsed > c.lease/3-c.tick()
		c.renewing = c.renewing || renew
		c.mu.Unlock()
		if renew {
			due = append(due, c.start(new(transition), extendRule, nil))
		}
	}
	k.wakeBy(now.Add(tick))
	return due, tick
}

func (k *keeper) stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.timer != nil {
		k.timer.Stop()
	}
	for _, c := range k.claims {
		c.slot = 0
		c.lose()
	}
	k.claims, k.stopped = nil, true
}
