package engine

import (
	"errors"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
)

// RetryInPlace repeats a step of j's work without releasing its key, until the step succeeds
// or it is for Apply to end the attempt. The step is told the attempt's number.
func (e *Engine) RetryInPlace(j *Job, claim *keys.Claim, step func(attempt int) error) error {
	for {
		start := time.Now()
		err := step(j.attempts + 1)
		if err == nil || keys.Unmendable(err) || errors.Is(err, attempt.ErrNotStarted) {
			return err
		}
		f := attempt.FailureOf(err, start)
		wait, waitGiven := retry.Wait(err)
		// The step may have held up renewals. One that gets through also shows that the store takes writes.
		kind := attempt.Outage
		if renewal := e.Store.Extend(e.Working, claim); renewal == nil || errors.Is(renewal, keys.ErrLeaseLost) {
			kind = attempt.Blame(e.Working, e.Store, &f, &j.excuses)
		}
		if kind == attempt.Failed {
			e.NoteFailure(j, err)
		}
		switch last := e.Retry.Exhausted(j.attempts + 1); {
		case kind == attempt.Stopped:
			return err
		case kind == attempt.Failed && retry.IsPermanent(err):
			return attempt.Blamed(err)
		case kind != attempt.Failed || retry.IsSnooze(err) || e.inOutage(j, err) || last && e.mayBeOutage(j):
			j.Delay()
			wait = max(wait, j.wait)
		case last:
			return attempt.Blamed(err)
		default:
			j.attempts++
			if e.report(j, observe.Failed, 0); !waitGiven {
				wait = e.Retry.Backoff(j.attempts)
			}
		}
		j.wait = wait
		e.warn("semel: recording a result failed, and will be tried again", j, err)
		if j.wait = 0; !backoff.Sleep(e.Working, wait) {
			return err
		}
	}
}
