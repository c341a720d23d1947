package store

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"
)

// A Request asks for one key.
type Request struct {
	Scope Scope
	// Key is any bytes, of any length but zero.
	Key string
	// Fingerprint is optional, and tells a reused key from a duplicate.
	Fingerprint Fingerprint
	// Lease is how long others wait for a holder that has gone silent. The default
	// is the store's.
	Lease time.Duration
	// Retention is the least time for which the outcome is kept, or [Forever].
	// The default is the store's.
	Retention time.Duration
	// Delivery optionally stands for this copy of the message; see [Store.Bury].
	Delivery uint64
}

// Status is the gist of an [Answer]. The zero Status is no answer.
type Status uint8

// The answers to a claim.
const (
	// Acquired means that the caller holds the key, and should do the work.
	Acquired Status = iota + 1
	// Busy means that another holder has the key. It may still fail, so ask again.
	Busy
	// Done means that the work was done, with the same payload.
	Done
	// Mismatch means that the key was done with another payload.
	Mismatch
	// Buried means that this very delivery is a dead letter already.
	Buried
)

func (s Status) String() string {
	return [...]string{"none", "acquired", "busy", "done", "mismatch", "buried", "invalid"}[min(s, Buried+1)]
}

// An Answer is the store's reply to a [Request].
type Answer struct {
	Status Status
	// Reclaimed reports, when Acquired, that an earlier holder died or was cut off
	// while it had the key, so the work may already have happened.
	Reclaimed bool
	// ResultDropped reports, when Done, that the result was over [MaxResultSize].
	ResultDropped bool
	// Claim is set when Acquired under a lease. The caller must commit or release it.
	Claim *Claim
	// Wait is the time left on the other's lease, when Busy.
	Wait time.Duration
	// Age is the time since the key was done, when Done or Mismatch.
	Age time.Duration
	// Result is what was committed, when Done.
	Result []byte
}

// lockedWait is the Wait for a key that a transaction holds, which has no lease to read.
const lockedWait = time.Second

// prepare checks req and fills in c, which holds nothing yet.
func (s *Store) prepare(c *Claim, req *Request) error {
	c.store, c.holder = s, newToken()
	c.scope, c.fingerprint, c.delivery = req.Scope.bounded(), req.Fingerprint, req.Delivery
	c.lease, c.retention = cmp.Or(req.Lease, s.options.Lease), cmp.Or(req.Retention, s.options.Retention)
	switch {
	case req.Key == "":
		return ErrEmptyKey
	case c.lease < MinLease:
		return fmt.Errorf("%w: a lease of %v is too short: use at least %v", ErrUnusable, c.lease, MinLease)
	case c.retention < 0:
		return fmt.Errorf("%w: a retention of %v is negative: use store.Forever to keep records", ErrUnusable, c.retention)
	}
	c.id = c.scope.hash(req.Key)
	return nil
}

// A keySet is the transitions of requests that hold no lease, and so last no longer than one call or transaction.
type keySet struct {
	keys  []*transition
	holds []hold
}

var spareKeySets = sync.Pool{New: func() any { return new(keySet) }}

// marks starts a transition under markRule for each request.
func (s *Store) marks(reqs []Request) (*keySet, error) {
	set := spareKeySets.Get().(*keySet)
	set.holds = slices.Grow(set.holds, len(reqs))[:len(reqs)]
	for i := range reqs {
		c, t := &set.holds[i].claim, &set.holds[i].transition
		if err := s.prepare(c, &reqs[i]); err != nil {
			return nil, err
		}
		t.claim, t.rule = c, markRule
		set.keys = append(set.keys, t)
	}
	return set, nil
}

func (set *keySet) recycle() {
	clear(set.holds)
	set.keys, set.holds = set.keys[:0], set.holds[:0]
	spareKeySets.Put(set)
}
