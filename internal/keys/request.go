package keys

import (
	"cmp"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/store/driver"
)

// A Request asks for one key.
type Request struct {
	Scope Scope
	// Key is any bytes, of any length but zero.
	Key string
	// Fingerprint is optional, and tells a reused key from a duplicate.
	Fingerprint canon.Fingerprint
	// Lease is how long others wait for a holder that has gone silent. The default
	// is the store's.
	Lease time.Duration
	// Retention is the least time for which the outcome is kept, or [Forever].
	// The default is the store's.
	Retention time.Duration
	// Delivery stands for one copy of a consumer's message; see [Store.ReleaseAsDeadLetter].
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
	// DeadLettered means that this very delivery is a dead letter already.
	DeadLettered
)

func (s Status) String() string {
	return [...]string{"none", "acquired", "busy", "done", "mismatch", "dead letter", "invalid"}[min(s, DeadLettered+1)]
}

// An Answer is the store's reply to a [Request].
type Answer struct {
	Status Status
	// Reclaimed reports, when Acquired, that an earlier holder died or was cut off
	// while it had the key, so the work may already have happened.
	Reclaimed bool
	// Started reports, when Acquired, that an earlier holder began the work and released the key.
	Started bool
	// OtherPayload reports, when DeadLettered, that the letter holds another message than this one.
	OtherPayload bool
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

// Settled reports whether the answer leaves nothing to do but acknowledge.
func (a *Answer) Settled() bool { return a.Status == Done || a.Status == DeadLettered }

// lockedWait is the Wait for a key that a transaction holds, which has no lease to read.
const lockedWait = time.Second

// newTransition sets up a rule for req's key, which it doesn't hold yet. For a request that
// makes no sense, the transition has an error from the start and no rule.
func (s *Store) newTransition(req *Request, rule rule) *transition {
	t := &transition{claim: new(Claim)}
	s.setUp(t, req, rule)
	return t
}

// setUp is newTransition for a transition and a claim that are there already, and empty.
func (s *Store) setUp(t *transition, req *Request, rule rule) {
	c := t.claim
	c.store, c.holder, c.scope, c.fingerprint, c.delivery = s, newToken(), req.Scope.bounded(), req.Fingerprint, req.Delivery
	c.lease, c.retention = cmp.Or(req.Lease, s.options.Lease), cmp.Or(req.Retention, s.options.Retention)
	switch c.id = c.scope.hash(req.Key); {
	case req.Key == "":
		t.err = ErrEmptyKey
	case c.lease < MinLease:
		t.err = fmt.Errorf("%w: a lease of %v is too short: use at least %v", driver.ErrUnusable, c.lease, MinLease)
	case c.retention < 0:
		t.err = fmt.Errorf("%w: a retention of %v is negative: use store.Forever to keep records", driver.ErrUnusable, c.retention)
	default:
		t.rule = rule
	}
}

// marks sets up markRule for each request. They all end together, so they are allocated together.
func (s *Store) marks(reqs []Request) ([]*transition, error) {
	marks, transitions, claims := make([]*transition, len(reqs)), make([]transition, len(reqs)), make([]Claim, len(reqs))
	for i := range reqs {
		t := &transitions[i]
		marks[i], t.claim = t, &claims[i]
		if s.setUp(t, &reqs[i], markRule); t.err != nil {
			return nil, t.err
		}
	}
	return marks, nil
}
