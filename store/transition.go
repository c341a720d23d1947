package store

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// maxRounds bounds how often one transition loses a race before it reports the
// key as locked. Each loss means that some other caller got through.
const maxRounds = 32

// A transition is one rule being applied to one record.
type transition struct {
	claim  *Claim
	rule   rule
	detail []byte

	// seen is the stored record: a guess before, and the truth after.
	seen view
	// sent is when the latest swap was sent, which is no later than the store's stamp.
	sent time.Time
	// wrote reports that seen is this transition's own write.
	wrote bool
	// answer is the rule's reason for writing nothing, if it has one.
	answer Answer
	err    error

	writing record
}

// apply takes each transition to its end, sharing swaps between them. It writes
// on the strength of what was last seen, and decides again when that was wrong.
func apply(ctx context.Context, via roundTripper, transitions ...*transition) {
	r := spareRounds.Get().(*round)
	defer r.recycle()
	r.pending = append(r.pending, transitions...)
	for range maxRounds {
		if r.propose(); len(r.pending) == 0 {
			return
		}
		if err := via(ctx, r.writes, r.outcomes); err != nil {
			failAll(r.pending, err)
			return
		}
		r.learn()
	}
	failAll(r.pending, ErrLocked)
}

// A round is one swap for the transitions that are not over yet.
type round struct {
	pending  []*transition
	writes   []Write
	outcomes []Swapped
}

var spareRounds = sync.Pool{New: func() any { return new(round) }}

// propose keeps the transitions that have something to write.
func (r *round) propose() {
	if len(r.pending) == 0 {
		return
	}
	now := time.Now()
	r.pending = slices.DeleteFunc(r.pending, func(t *transition) bool {
		write, ok := t.propose(now)
		if ok {
			r.writes, r.outcomes = append(r.writes, write), append(r.outcomes, Swapped{})
		}
		return !ok
	})
}

// learn keeps the transitions that have to decide again.
func (r *round) learn() {
	again := r.pending[:0]
	for i, t := range r.pending {
		if !t.learn(&r.outcomes[i]) {
			again = append(again, t)
		}
	}
	clear(r.pending[len(again):])
	r.pending = again
	r.forgetWrites()
}

func (r *round) forgetWrites() {
	clear(r.writes)
	clear(r.outcomes)
	r.writes, r.outcomes = r.writes[:0], r.outcomes[:0]
}

func (r *round) recycle() {
	clear(r.pending)
	r.pending = r.pending[:0]
	r.forgetWrites()
	spareRounds.Put(r)
}

// apply is the function of that name, with a short cut for a local driver.
func (s *Store) apply(ctx context.Context, via roundTripper, transitions ...*transition) {
	if s.local == nil {
		apply(ctx, via, transitions...)
		return
	}
	for _, t := range transitions {
		for write, ok := t.propose(time.Now()); ok; write, ok = t.propose(time.Now()) {
			if outcome := s.swapLocally(&write); t.learn(&outcome) {
				break
			}
		}
	}
}

func failAll(transitions []*transition, err error) {
	for _, t := range transitions {
		t.err = err
	}
}

func (t *transition) propose(now time.Time) (Write, bool) {
	t.sent, t.wrote, t.err = now, false, nil
	var ok bool
	if t.writing, ok = t.rule(t); !ok {
		return Write{}, false
	}
	t.writing.token = Revision(newToken())
	keep := t.claim.retention
	if t.writing.state == StateClaimed {
		keep = min(keep, Forever-t.claim.lease) + t.claim.lease
	}
	return Write{ID: t.claim.id, Expect: t.seen.revision, Token: t.writing.token, Data: t.writing.encode(), Keep: keep}, true
}

// learn takes in the outcome of a write, and reports whether the transition is over.
func (t *transition) learn(outcome *Swapped) bool {
	switch {
	case outcome.Err != nil:
		t.err = outcome.Err
	case outcome.Written:
		t.seen, t.wrote = view{record: t.writing, revision: outcome.Entry.Revision}, true
	default:
		t.seen, t.err = viewOf(t.claim.id, outcome.Entry)
		// A client that resends after a lost reply is shown its own write.
		t.wrote = t.seen.state == StateClaimed && t.seen.token == t.writing.token
	}
	return t.wrote || t.err != nil
}

// newToken returns a random positive int64. The runtime seeds the generator from
// the operating system, so two processes don't share a sequence.
func newToken() uint64 {
	return max(rand.Uint64()>>1, 1)
}

// Transitions are large and last one call, so the hot paths reuse them.
var spareTransitions = sync.Pool{New: func() any { return new(transition) }}

func newTransition() *transition {
	return spareTransitions.Get().(*transition)
}

func (t *transition) recycle() {
	*t = transition{}
	spareTransitions.Put(t)
}
