package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
)

// A Letter says why a message becomes a dead letter.
type Letter struct {
	Reason   string
	Err      error
	Attempts int
	// Lane names the closed lane that it belongs to, if any.
	Lane string
}

// The reasons, as consumer.Reason documents them.
const (
	ReasonPermanent = "permanent"
	ReasonExhausted = "exhausted"
	ReasonMismatch  = "mismatch"
	ReasonNoKey     = "no_key"
	ReasonNoRoute   = "no_route"
	ReasonCrashLoop = "crash_loop"
	ReasonParked    = "parked"
)

// putTimeout bounds one try at storing a letter.
const putTimeout = 30 * time.Second

func (e *Engine) doChore(w *Worker) {
	j := w.Jobs[0]
	if j.endFailed {
		e.finishLease(j)
		return
	}
	switch exhausted := j.Letter != nil && j.Letter.Reason == ReasonExhausted && !attempt.IsBlamed(j.Letter.Err); {
	case exhausted && e.inOutage(j, j.Letter.Err): // Its last attempt turned out to be the start of one.
		j.Letter, j.attempts = nil, j.attempts-1
	case exhausted && e.mayBeOutage(j):
		j.Delay()
	case j.Letter != nil:
		e.deadLetter(j)
	default:
		e.confirm(j)
	}
}

func (e *Engine) confirm(j *Job) {
	out := attempt.Confirm(e.Working, e.Store, j.Message.Request(), *j.Unconfirmed, &j.excuses)
	// If the store failed, the handler doesn't run again until that is back.
	if storeFailed := out.Kind == attempt.Outage && out.Started.IsZero(); !storeFailed {
		j.Unconfirmed = nil
	}
	e.Apply(j, out)
}

// deadLetter claims the key, stores the letter, notes the delivery in the released record
// and acknowledges. The claim makes sure that no other holder is at work on the key, or
// has finished it meanwhile.
func (e *Engine) deadLetter(j *Job) {
	letter, id, request, outcome := *j.Letter, j.Message.LetterID(), j.Message.Request(), observe.DeadLetter
	letter.Attempts = j.attempts
	if letter.Reason == ReasonMismatch {
		outcome = observe.Mismatch
	}
	if letter.Reason == ReasonMismatch || request.Key == "" {
		// It has no record of its own to note the delivery in, so the letter gets one.
		request.Scope, request.Key = keys.Scope{Name: e.Name, Topic: "semel.dead-letter"}, id
	}
	answer, err := e.Store.Claim(e.Working, request)
	if err != nil {
		e.Apply(j, attempt.StoreFailed(err))
		return
	}
	if answer.Status != keys.Acquired {
		e.Apply(j, attempt.Refused(answer))
		return
	}

	text := attempt.ErrorText(letter.Err)
	reason := fmt.Sprintf("dead letter %s (%s): %s", id, letter.Reason, text)
	if err := e.putAndClose(j, answer.Claim, letter); err != nil {
		_ = e.Store.Release(e.Working, answer.Claim, "not yet a "+reason) // The next claim meets the same error.
		j.Delay()
		return
	}
	if err := e.Store.ReleaseAsDeadLetter(e.Working, answer.Claim, reason); err != nil {
		e.Apply(j, attempt.StoreFailed(err))
		return
	}
	e.Logger.Error("semel: a message became a dead letter", "letter", id, "position", j.Message.String(),
		"reason", letter.Reason, "attempts", letter.Attempts, "error", text)
	e.letters.Add(1)
	e.finish(j, outcome, 0)
}

// putAndClose stores the letter, and closes its lane if the job has a guard. A mismatch or a
// message with no key is no work that later messages could depend on.
func (e *Engine) putAndClose(j *Job, claim *keys.Claim, letter Letter) error {
	if j.Guard == nil || letter.Reason == ReasonMismatch || letter.Reason == ReasonNoKey {
		return e.put(j, claim, letter)
	}
	return j.Guard.Close(j, func(lane string) error {
		letter.Lane = lane
		return e.put(j, claim, letter)
	})
}

// put stores the letter, for as long as the claim holds.
func (e *Engine) put(j *Job, claim *keys.Claim, letter Letter) error {
	held, stop := claim.Context(e.Working)
	defer stop(nil)
	if err := claim.Err(); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(held, putTimeout)
	defer cancel()

	err := j.Message.StoreLetter(bounded, letter)
	switch {
	case retry.IsPermanent(err):
		e.Fail(err)
	case err == nil || held.Err() == nil:
		e.Outages.ReportTry("dead letters", err)
	}
	return err
}
