package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
)

// stuckAfter is how long a message meets nothing but contention before that is logged.
const stuckAfter = 2 * time.Minute

// Apply is how the engine reacts to an outcome, in every mode: the job is acknowledged,
// set to wait, or set to become a dead letter.
func (e *Engine) Apply(j *Job, out attempt.Outcome) {
	if out.Err != nil && out.Kind != attempt.Stopped {
		j.lastErr = out.Err
	}
	switch out.Kind {
	case attempt.Done:
		e.handled.Add(1)
		e.noteSuccess(j, true)
		e.finish(j, observe.Handled, 0)
	case attempt.Duplicate:
		if j.Guard != nil && out.Answer.Status == keys.DeadLettered {
			j.Guard.MetLetter()
		}
		e.finishDuplicate(j, out.Answer)
	case attempt.Mismatch:
		req := j.Message.Request()
		j.Letter = &Letter{Reason: ReasonMismatch, Err: &keys.MismatchError{ID: req.Scope.ID(req.Key), Age: out.Answer.Age}}
	case attempt.Busy:
		e.report(j, observe.Busy, 0)
		j.lastErr = keys.ErrBusy
		if j.Delay(); out.Answer.Wait > 0 {
			j.wait = min(j.wait, out.Answer.Wait)
		}
	case attempt.Contention:
		if j.Delay(); time.Since(j.delayedSince) > stuckAfter {
			e.warn("semel: a message has met nothing but deadlocks or serialization failures for minutes", j, out.Err)
		}
	case attempt.Outage:
		if out.Started.IsZero() && keys.Unmendable(out.Err) {
			e.Fail(fmt.Errorf("consumer: at %v: %w", j.Message, out.Err))
		}
		asked, _ := retry.Wait(out.Err)
		j.Delay()
		j.wait = max(j.wait, asked)
	case attempt.Failed:
		e.failed(j, out.Err)
	}
}

// SharedPosition is the error for a Source that gives two messages one position.
func SharedPosition(position fmt.Stringer) error {
	return fmt.Errorf("consumer: the Source gave different messages the position %v, so they can't be told apart: "+
		"it must give each its own Position.Offset or Position.ID", position)
}

func (e *Engine) finishDuplicate(j *Job, answer keys.Answer) {
	if answer.OtherPayload {
		e.Fail(SharedPosition(j.Message))
		return
	}
	e.finish(j, observe.Duplicate, answer.Age)
}

// finish acknowledges a job whose key is durably done, or whose letter is durably stored.
func (e *Engine) finish(j *Job, outcome observe.Outcome, age time.Duration) {
	j.Message.Ack()
	e.report(j, outcome, age)
	j.finished = true
	e.finished.Add(1)
}

// failed spends an attempt on j's own failure.
func (e *Engine) failed(j *Job, err error) {
	wait, waitGiven := retry.Wait(err)
	permanent := retry.IsPermanent(err)
	switch {
	case errors.Is(err, errCrashLoop):
		j.Letter = &Letter{Reason: ReasonCrashLoop, Err: err}
		return
	case retry.IsSnooze(err) && !permanent:
		e.report(j, observe.Snoozed, 0)
		j.wait, j.delays = max(wait, time.Millisecond), 0
		return
	case !permanent && !attempt.IsBlamed(err) && e.inOutage(j, err):
		e.report(j, observe.Failed, 0)
		j.Delay()
		j.wait = max(j.wait, wait)
		return
	}
	j.attempts, j.delays = j.attempts+1, 0
	e.report(j, observe.Failed, 0)
	switch {
	case permanent:
		j.Letter = &Letter{Reason: ReasonPermanent, Err: err}
	case e.Retry.Exhausted(j.attempts):
		j.Letter = &Letter{Reason: ReasonExhausted, Err: err}
	default:
		if j.wait = wait; !waitGiven {
			j.wait = e.Retry.Backoff(j.attempts)
		}
		e.warn("semel: a handler failed, and will be tried again", j, err)
	}
}

// Delay makes j wait before its next step, at no cost in attempts.
func (j *Job) Delay() {
	if j.delays++; j.delays == 1 {
		j.delayedSince = time.Now()
	}
	j.wait = backoff.After(j.delays)
}

func (e *Engine) report(j *Job, outcome observe.Outcome, age time.Duration) {
	e.Observe(observe.Event{Kind: observe.Message, Outcome: outcome, KeyOrigin: j.Origin, Duration: age})
}

// warn logs about a job that will be tried again, at a bounded rate.
func (e *Engine) warn(text string, j *Job, err error) {
	e.failureLog.Do(func() {
		e.Logger.Warn(text, "position", j.Message.String(), "attempt", j.attempts,
			"in", j.wait.Round(time.Millisecond), "error", attempt.ErrorText(err))
	})
}
