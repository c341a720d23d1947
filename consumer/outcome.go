package consumer

import (
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

// This file says what each turn of events does to a job, in either mode. Those
// that return a job return it if it stays its lane's head, and nil if it is finished.

// finish acknowledges a job whose key is durably done, or whose letter is durably stored.
func (e *engine) finish(j *job, outcome observe.Outcome, age time.Duration) *job {
	j.receipt.Ack()
	e.report(j, outcome, age)
	e.letGo(j)
	return nil
}

func (e *engine) report(j *job, outcome observe.Outcome, age time.Duration) {
	e.observe(observe.Event{Kind: observe.Message, Outcome: outcome, KeyOrigin: j.origin, Duration: age})
}

// settled reports whether an answer leaves nothing to do but acknowledge.
func settled(answer *store.Answer) bool {
	return answer.Status == store.Done || answer.Status == store.Buried
}

// refused acts on any answer but Acquired.
func (e *engine) refused(j *job, answer *store.Answer) *job {
	switch {
	case settled(answer):
		return e.finish(j, observe.Duplicate, answer.Age)
	case answer.Status == store.Mismatch:
		j.doom = &doom{ReasonMismatch, &store.MismatchError{ID: j.request.Scope.ID(j.request.Key), Age: answer.Age}}
		return j
	}
	e.busy(j)
	if answer.Wait > 0 {
		j.wait = min(j.wait, answer.Wait)
	}
	return j
}

// busy makes j wait for another holder, at no cost in attempts.
func (e *engine) busy(j *job) *job {
	e.report(j, observe.Busy, 0)
	return j.delay()
}

// storeFailed makes j wait out an outage at no cost in attempts, or ends Run if
// waiting won't help.
func (e *engine) storeFailed(j *job, err error) *job {
	if store.Unmendable(err) {
		e.fail(fmt.Errorf("consumer: at %v: %w", j.msg.Position, err))
	}
	return j.delay()
}

func (j *job) delay() *job {
	j.delays++
	j.wait = pause.After(j.delays)
	return j
}
