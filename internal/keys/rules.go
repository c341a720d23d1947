package keys

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/store/driver"
)

// This file is the state machine. It does no I/O: each rule looks at what is
// stored and says what to write in its place, if anything.

// A view is a record as it was last seen. The zero view is a guess that nothing
// is stored, which a swap corrects if it is wrong.
type view struct {
	record
	revision driver.Revision
	age      time.Duration
}

func viewOf(id driver.ID, entry driver.Entry) (view, error) {
	if !entry.Found {
		return view{revision: entry.Revision}, nil
	}
	r, err := decodeRecord(entry.Data)
	if err != nil {
		return view{}, fmt.Errorf("record %v: %w", id, err)
	}
	return view{r, entry.Revision, max(entry.Age, 0)}, nil
}

func (v *view) live() bool { return v.state == StateClaimed && v.age < v.lease }

func (v *view) heldBy(c *Claim) bool { return v.state == StateClaimed && v.holder == c.holder }

// refusal says why c may not take the key. Its Status is zero if it may.
func (v *view) refusal(c *Claim) Answer {
	switch {
	case v.state == StateDone && v.fingerprint.Matches(c.fingerprint):
		return Answer{Status: Done, Age: v.age, Result: bytes.Clone(v.detail), ResultDropped: v.resultDropped}
	case c.delivery != 0 && slices.Contains(v.deadLetters, c.delivery):
		// The record has the payload of its latest letter, which no redelivery changes.
		latest := v.state == StateReleased && v.deadLetters[len(v.deadLetters)-1] == c.delivery
		return Answer{Status: DeadLettered, Age: v.age, OtherPayload: latest && !v.fingerprint.Matches(c.fingerprint)}
	case v.state == StateDone:
		return Answer{Status: Mismatch, Age: v.age}
	case v.live() && !v.heldBy(c):
		return Answer{Status: Busy, Wait: v.lease - v.age}
	}
	return Answer{}
}

// takeOver starts the record with which t's claim takes the key from what it has seen.
func (t *transition) takeOver(state State) *record {
	v, c, next := &t.seen, t.claim, &t.writing
	*next = record{state: state, fence: v.fence, history: v.history, fingerprint: c.fingerprint, scope: c.scope}
	next.started = v.started || v.state == StateReleased && string(v.detail) != NotStarted && string(v.detail) != parked
	if v.heldBy(c) {
		return next
	}
	// The clock keeps the fence rising when the last one was purged.
	next.fence = max(v.fence+1, uint64(max(t.sent.UnixMicro(), 0)))
	if v.state == StateClaimed {
		next.abandoned++
		if v.alone {
			next.abandonedAlone++
		}
	}
	return next
}

// amend starts the record as a copy of what t has seen.
func (t *transition) amend() *record {
	t.writing = t.seen.record
	return &t.writing
}

// A rule makes the record that t should write, or reports false to leave t.seen as it is.
type rule func(t *transition) bool

func claimRule(t *transition) bool {
	if t.seen.refusal(t.claim).Status != 0 {
		return false
	}
	next := t.takeOver(StateClaimed)
	next.holder, next.lease, next.detail = t.claim.holder, t.claim.lease, t.claim.store.instance
	return true
}

// markRule goes straight to done: in a transaction, whose rollback is the release.
func markRule(t *transition) bool {
	if t.seen.refusal(t.claim).Status != 0 {
		return false
	}
	t.takeOver(StateDone)
	return true
}

// resultRule adds the result to a record that markRule wrote in this transaction.
func resultRule(t *transition) bool {
	t.amend().setResult(t.detail)
	return t.seen.state == StateDone
}

// unmarkRule takes back what markRule wrote in this transaction.
func unmarkRule(t *transition) bool {
	next := t.amend()
	next.state, next.fingerprint, next.detail = StateReleased, canon.Fingerprint{}, []byte(NotStarted)
	return t.seen.state == StateDone
}

func extendRule(t *transition) bool {
	t.amend()
	return t.seen.heldBy(t.claim)
}

func aloneRule(t *transition) bool {
	held := extendRule(t)
	t.writing.alone = true
	return held
}

// commitRule records the work even if the claim has gone, since it did happen.
// It yields only to a result that is there already, or to a holder still at work.
func commitRule(t *transition) bool {
	if t.seen.state == StateDone || t.seen.live() && !t.seen.heldBy(t.claim) {
		return false
	}
	t.takeOver(StateDone).setResult(t.detail)
	return true
}

func releaseRule(t *transition) bool {
	next := t.takeOver(StateReleased)
	next.fingerprint, next.detail = canon.Fingerprint{}, t.detail[:min(len(t.detail), maxReason)]
	if t.seen.alone { // It ran by itself and the process lived, which clears it.
		next.abandoned = min(next.abandoned, 1)
	}
	return t.seen.heldBy(t.claim)
}

// deadLetterRule releases, and notes the delivery. A replay is no longer suspected of crashes.
func deadLetterRule(t *transition) bool {
	held, next := releaseRule(t), &t.writing
	next.abandonedAlone, next.abandoned = 0, min(next.abandoned, 1) // still "may have happened"
	next.noteLetter(t.claim)
	return held
}

// parkRule notes a delivery that became a letter without running, and so needed no claim.
func parkRule(t *transition) bool {
	if t.seen.refusal(t.claim).Status != 0 {
		return false
	}
	next := t.takeOver(StateReleased)
	if next.detail = []byte(parked); next.started && t.seen.state == StateReleased {
		next.detail = t.seen.detail // An earlier failure says more.
	}
	next.noteLetter(t.claim)
	return true
}

func (r *record) noteLetter(c *Claim) {
	earlier := r.deadLetters[max(len(r.deadLetters)+1-maxDeadLetters, 0):]
	r.fingerprint, r.deadLetters = c.fingerprint, append(slices.Clip(earlier), c.delivery)
}

func forgetRule(t *transition) bool {
	t.writing = record{state: stateForgotten, fence: t.seen.fence}
	return t.seen.state != StateMissing && t.seen.state != stateForgotten && !t.seen.live()
}

// NotStarted is the reason for releasing a key whose work never began.
const NotStarted = "given back before its handler started"

// parked is the reason in the record of a key whose message was parked.
const parked = "parked behind a dead letter in its lane"

// maxReason is how much of a release's reason is kept, in bytes.
const maxReason = 1024

func (r *record) setResult(result []byte) {
	r.detail, r.resultDropped = result, len(result) > MaxResultSize
	if r.resultDropped {
		r.detail = nil
	}
}
