package keys

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/semel-go/semel/store/driver"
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
	sent time.Time
	// wrote reports that seen is this transition's own write.
	wrote bool
	err   error

	writing record
}

// apply takes each transition to its end, sharing swaps between them. It writes
// on the strength of what was last seen, and decides again when that was wrong.
func apply(ctx context.Context, via roundTripper, pending ...*transition) {
	err := driver.ErrLocked
	for range maxRounds {
		now, writes, writers := time.Now(), make([]driver.Write, 0, len(pending)), make([]*transition, 0, len(pending))
		for _, t := range pending {
			if t.rule == nil {
				continue
			}
			if t.sent, t.wrote, t.err = now, false, nil; t.rule(t) {
				writes, writers = append(writes, t.write()), append(writers, t)
			}
		}
		if pending = writers; len(pending) == 0 {
			return
		}
		outcomes, failure := via(ctx, writes)
		if failure != nil {
			err = failure
			break
		}
		pending = pending[:0]
		for i, t := range writers {
			if !t.learn(&outcomes[i]) {
				pending = append(pending, t)
			}
		}
	}
	for _, t := range pending {
		t.err = err
	}
}

// write is the swap that stores the record which the rule has made.
func (t *transition) write() driver.Write {
	t.writing.token = driver.Revision(newToken())
	keep := t.claim.retention
	if t.writing.state == StateClaimed {
		keep = min(keep, driver.Forever-t.claim.lease) + t.claim.lease
	}
	return driver.Write{ID: t.claim.id, Expect: t.seen.revision, Token: t.writing.token, Keep: keep, Data: t.writing.encode()}
}

// learn takes in the outcome of a write, and reports whether the transition is over.
func (t *transition) learn(outcome *driver.Swapped) bool {
	switch {
	case outcome.Err != nil:
		t.err = outcome.Err
	case outcome.Written:
		t.seen.record = t.writing
		t.seen.revision, t.seen.age, t.wrote = outcome.Entry.Revision, 0, true
	default:
		t.seen, t.err = viewOf(t.claim.id, outcome.Entry)
		// A client that resends after a lost reply is shown its own write.
		t.wrote = t.seen.state == StateClaimed && t.seen.token == t.writing.token
	}
	return t.wrote || t.err != nil
}

// outcome is the answer of a rule that takes the key.
func (t *transition) outcome() (Answer, error) {
	if t.wrote {
		return Answer{Status: Acquired, Reclaimed: t.seen.abandoned > 0, Started: t.seen.started}, nil
	}
	return t.seen.refusal(t.claim), t.err
}

// newToken returns a random positive int64. The runtime seeds the generator from
// the operating system, so two processes don't share a sequence.
func newToken() uint64 {
	return max(rand.Uint64()>>1, 1)
}
