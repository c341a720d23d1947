package keys

import (
	"context"
	"sync"
	"time"

	"github.com/semel-go/semel/store/driver"
)

// A renewer renews the claims that are held, in batches, and marks those that it
// can't renew as lost. One timer serves them all.
type renewer struct {
	store *Store

	mu     sync.Mutex
	claims map[*Claim]struct{} // nil once it has stopped
	timer  *time.Timer
	wakeAt time.Time // zero while the timer isn't set
}

func (r *renewer) add(c *Claim) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.claims == nil {
		c.lose()
		return
	}
	r.claims[c] = struct{}{}
	r.wakeBy(c.renewed.Add(c.tick()))
}

func (r *renewer) remove(c *Claim) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.claims, c)
}

func (r *renewer) wakeBy(when time.Time) {
	if !r.wakeAt.IsZero() && !when.Before(r.wakeAt) {
		return
	}
	if r.timer != nil {
		r.timer.Stop()
	}
	r.wakeAt, r.timer = when, time.AfterFunc(time.Until(when), r.renew)
}

func (r *renewer) renew() {
	due, tick := r.due()
	if len(due) == 0 {
		return
	}
	// A call that hangs is left behind in time for another try within the lease.
	ctx, cancel := context.WithTimeout(r.store.closed, 2*tick)
	defer cancel()
	apply(ctx, r.store.renewals, due...)
	for _, t := range due {
		if t.claim.extended(t) {
			r.remove(t.claim)
		}
	}
}

// due returns the renewals to make now, and sets the timer again. A lost claim is
// still renewed while it is ours, because its handler may be running yet.
func (r *renewer) due() (due []*transition, tick time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, tick := time.Now(), driver.Forever
	for c := range r.claims {
		if tick = min(tick, c.tick()); c.startRenewal(now) {
			due = append(due, c.change(new(transition), extendRule, nil))
		}
	}
	if r.wakeAt = (time.Time{}); len(r.claims) > 0 {
		r.wakeBy(now.Add(tick))
	}
	return due, tick
}

func (r *renewer) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer != nil {
		r.timer.Stop()
	}
	for c := range r.claims {
		c.lose()
	}
	r.claims = nil
}
