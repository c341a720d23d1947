package store

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A keeper renews the claims that are held, in batches, and tells those that it
// can't renew. One timer serves them all, so a quick claim costs no timer.
type keeper struct {
	store *Store
	// vacant has perches to reuse, so that claims on different cores share no memory.
	vacant sync.Pool
	// wakeAt is nil while the timer isn't set. It is written under the mutex.
	wakeAt atomic.Pointer[time.Time]

	mu      sync.Mutex
	perches []*perch
	timer   *time.Timer
	stopped bool
}

// A perch is a place where the keeper looks for a claim.
type perch struct {
	atomic.Pointer[Claim]
	_ [56]byte // for a cache line of its own
}

// closedPerch fills a perch while the keeper looks at its claim, and for good if it had none.
var closedPerch = new(Claim)

func (k *keeper) add(c *Claim) {
	due := c.renewed.Add(c.tick())
	c.perch, _ = k.vacant.Get().(*perch)
	seated := c.perch != nil && c.perch.CompareAndSwap(nil, c)
	if seated && k.wakesBy(due) {
		return
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stopped {
		c.lose()
		return
	}
	if !seated {
		c.perch = new(perch)
		c.perch.Store(c)
		k.perches = append(k.perches, c.perch)
	}
	k.wakeBy(due)
}

func (k *keeper) remove(c *Claim) {
	if c.perch == nil {
		return
	}
	left := c.perch.CompareAndSwap(c, nil)
	if !left {
		k.mu.Lock() // The keeper may be looking at it.
		left = c.perch.CompareAndSwap(c, nil)
		k.mu.Unlock()
	}
	if left {
		k.vacant.Put(c.perch)
	}
}

func (k *keeper) wakesBy(when time.Time) bool {
	wakeAt := k.wakeAt.Load()
	return wakeAt != nil && !when.Before(*wakeAt)
}

func (k *keeper) wakeBy(when time.Time) {
	if k.wakesBy(when) {
		return
	}
	k.wakeAt.Store(new(when))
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
	// A claim that is seated too late to be seen below finds this, and sets the timer itself.
	k.wakeAt.Store(nil)
	now, tick := time.Now(), Forever
	k.perches = slices.DeleteFunc(k.perches, func(p *perch) bool {
		c := p.Swap(closedPerch)
		if c == nil {
			return true
		}
		defer p.Store(c)
		tick = min(tick, c.tick())
		if c.startRenewal(now) {
			due = append(due, c.start(new(transition), extendRule, nil))
		}
		return false
	})
	if tick != Forever {
		k.wakeBy(now.Add(tick))
	}
	return due, tick
}

func (k *keeper) stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.timer != nil {
		k.timer.Stop()
	}
	k.wakeAt.Store(nil)
	for _, p := range k.perches {
		if c := p.Swap(closedPerch); c != nil {
			c.lose()
		}
	}
	k.perches, k.stopped = nil, true
}
