package store

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

// doubts remembers claims that failed with their outcome unknown. If one did land,
// the next claim for its key takes it up, and doesn't wait for it to lapse or
// count it as abandoned.
type doubts struct {
	any atomic.Bool // lets the usual claim skip the lock

	mu      sync.Mutex
	holders map[ID]doubt
	swept   time.Time
}

type doubt struct {
	holder uint64
	until  time.Time
}

func (d *doubts) add(c *Claim) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.holders == nil {
		d.holders = map[ID]doubt{}
	}
	d.holders[c.id] = doubt{c.holder, time.Now().Add(c.lease)}
	d.any.Store(true)
}

// resume gives c the holder of a doubtful claim on its key, if there is one.
func (d *doubts) resume(c *Claim) {
	if !d.any.Load() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if earlier, ok := d.holders[c.id]; ok {
		c.holder = earlier.holder
		delete(d.holders, c.id)
	}
	if now := time.Now(); now.Sub(d.swept) > DefaultLease {
		d.swept = now
		maps.DeleteFunc(d.holders, func(_ ID, old doubt) bool { return now.After(old.until) })
	}
	d.any.Store(len(d.holders) > 0)
}
