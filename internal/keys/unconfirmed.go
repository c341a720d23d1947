package keys

import (
	"maps"
	"sync"
	"time"

	"github.com/semel-go/semel/store/driver"
)

// unconfirmedClaims remembers claims that failed with their outcome unknown. If one did land,
// the next claim for its key takes it up, and doesn't wait for it to lapse or
// count it as abandoned.
type unconfirmedClaims struct {
	mu      sync.Mutex
	holders map[driver.ID]unconfirmedClaim
	swept   time.Time
}

type unconfirmedClaim struct {
	holder uint64
	until  time.Time
}

func (u *unconfirmedClaims) add(c *Claim) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.holders == nil {
		u.holders = map[driver.ID]unconfirmedClaim{}
	}
	u.holders[c.id] = unconfirmedClaim{c.holder, time.Now().Add(c.lease)}
}

// resume gives c the holder of an unconfirmed claim on its key, if there is one.
func (u *unconfirmedClaims) resume(c *Claim) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if earlier, ok := u.holders[c.id]; ok {
		c.holder = earlier.holder
		delete(u.holders, c.id)
	}
	if len(u.holders) > 0 && time.Since(u.swept) > DefaultLease {
		u.swept = time.Now()
		maps.DeleteFunc(u.holders, func(_ driver.ID, old unconfirmedClaim) bool { return u.swept.After(old.until) })
	}
}
