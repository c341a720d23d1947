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
	// sent is when the latest swap was made, which is no later than the store's stamp.
	// It is zero if the rule had no use for the time.
	sent time.Time
	// wrote reports that seen is this transition's own write.
	wrote bool
	// answer is the rule's reason for writing nothing, if it has one.
	answer Answer
	err    error

	writing record
	// space holds the Data for a local driver, which copies it.
	space []byte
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
	r.pending = slices.DeleteFunc(r.pending, func(t *transition) bool {
		var write Write
		ok := t.propose(&write)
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
		s.applyLocally(t)
	}
}

// applyLocally makes no round trip, so there is none to tell the observer of.
func (s *Store) applyLocally(t *transition) {
	write := Write{Data: t.space}
	for range maxRounds {
		if !t.propose(&write) {
			return
		}
		if t.space = write.Data; s.closed.Err() != nil {
			t.err = errClosed
			return
		}
		outcome := s.local.SwapOne(write)
		if s.reportHealth(outcome.Err); t.learn(&outcome) {
			return
		}
	}
	t.err = ErrLocked
}

func failAll(transitions []*transition, err error) {
	for _, t := range transitions {
		t.err = err
	}
}

// propose runs the rule, and fills in w if there is something to write. It reuses w.Data.
func (t *transition) propose(w *Write) bool {
	t.sent, t.wrote, t.err = time.Time{}, false, nil
	if !t.rule(t) {
		return false
	}
	t.writing.token = Revision(newToken())
	w.ID, w.Expect, w.Token, w.Keep = t.claim.id, t.seen.revision, t.writing.token, t.claim.retention
	if t.writing.state == StateClaimed {
		w.Keep = min(w.Keep, Forever-t.claim.lease) + t.claim.lease
	}
	w.Data = t.writing.encode(w.Data[:0])
	return true
}

// stamp notes the time for this try, and returns it.
func (t *transition) stamp() time.Time {
	if t.sent.IsZero() {
		t.sent = time.Now()
	}
	return t.sent
}

// learn takes in the outcome of a write, and reports whether the transition is over.
func (t *transition) learn(outcome *Swapped) bool {
	switch {
	case outcome.Err != nil:
		t.err = outcome.Err
	case outcome.Written:
		t.seen.record = t.writing
		t.seen.revision, t.seen.age, t.wrote = outcome.Entry.Revision, 0, true
	default:
		t.correct(&outcome.Entry)
	}
	return t.wrote || t.err != nil
}

// correct replaces the guess with what is stored.
func (t *transition) correct(stored *Entry) {
	t.seen, t.err = viewOf(t.claim.id, *stored)
	// A client that resends after a lost reply is shown its own write.
	t.wrote = t.seen.state == StateClaimed && t.seen.token == t.writing.token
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
	t.reset()
	spareTransitions.Put(t)
}

func (t *transition) reset() {
	const worthKeeping = 1024
	space := t.space
	if *t = (transition{}); cap(space) <= worthKeeping {
		t.space = space
	}
}
