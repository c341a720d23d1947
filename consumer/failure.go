package consumer

import (
	"fmt"
	"time"

	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// A failure is a handler's error, before it is known whose fault that is.
type failure struct {
	err            error
	started, ended time.Time
}

func newFailure(err error, started time.Time) *failure { return &failure{err, started, time.Now()} }

// release gives up j's claim, and reports whether it was still held.
func (e *engine) release(j *job, claim *store.Claim, reason string) bool {
	if err := e.store.Release(j.partition.working, claim, reason); err != nil {
		e.storeFailed(j, err)
		return false
	}
	return claim.Err() == nil
}

// blame releases the claim, and reports whether the failure is the message's own.
// If it isn't, j is set to wait.
func (e *engine) blame(j *job, claim *store.Claim, f *failure) bool {
	switch held := e.release(j, claim, errorText(f.err)); {
	case j.partition.working.Err() != nil: // cancelled by the shutdown deadline
	case !held:
		e.busy(j)
	case e.outageExplains(j, f):
		wait, _ := retry.Wait(f.err)
		j.wait = max(j.delay().wait, wait)
	default:
		return true
	}
	return false
}

// outageExplains reports whether the store failed at the same time as the handler,
// which may well share its database. An error earlier in the run can still have left
// the handler hanging, but that excuse wears out, or a flaky store would shield a
// message for ever.
func (e *engine) outageExplains(j *job, f *failure) bool {
	const nearby, maxExcuses = 2 * time.Second, 3
	switch last := e.store.Health().LastFailure; {
	case last.Before(f.started), retry.IsPermanent(f.err), retry.IsSnooze(f.err):
		return false
	case f.ended.Sub(last) <= nearby:
		return true
	}
	j.excuses++
	return j.excuses <= maxExcuses
}

// failed spends an attempt on j's own failure, and sets it to wait or dooms it.
func (e *engine) failed(j *job, err error) {
	j.delays = 0
	wait, waitGiven := retry.Wait(err)
	permanent := retry.IsPermanent(err)
	if retry.IsSnooze(err) && !permanent {
		e.report(j, observe.Snoozed, 0)
		j.wait = max(wait, time.Millisecond)
		return
	}
	j.attempts++
	e.report(j, observe.Failed, 0)
	switch {
	case permanent:
		j.doom = &doom{ReasonPermanent, err}
	case e.cfg.Retry.Exhausted(j.attempts):
		j.doom = &doom{ReasonExhausted, err}
	default:
		if j.wait = wait; !waitGiven {
			j.wait = e.cfg.Retry.Backoff(j.attempts)
		}
		e.failureLog.Do(func() {
			e.cfg.Logger.Warn("semel: a handler failed, and will be tried again",
				"position", j.msg.Position.String(), "attempt", j.attempts, "in", j.wait.Round(time.Millisecond), "error", errorText(err))
		})
	}
}

// maxErrorText is how much of an error's text is kept, in bytes.
const maxErrorText = 4096

func errorText(err error) string {
	text := fmt.Sprint(err) // Unlike err.Error, this survives a nil pointer in the interface.
	return text[:min(len(text), maxErrorText)]
}
