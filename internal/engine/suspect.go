package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/retry"
)

// This file finds a message that kills the process.

const (
	// A key whose claim was abandoned this often runs alone in the process.
	aloneAfter = 2
	// Abandoned this often while alone, it is a dead letter.
	crashLoopAfter = 3
)

var errCrashLoop = errors.New("the process died")

func isSuspect(claim *keys.Claim) bool {
	abandoned, _ := keys.Abandoned(claim)
	return abandoned >= aloneAfter
}

// enterAlone lets nothing else run from before the suspect's record says so until its outcome
// is stored. So a claim that is abandoned with that mark has only itself to blame. If it has
// entered, the caller must leave, whatever the error.
func (e *Engine) enterAlone(j *Job, claim *keys.Claim) (entered bool, err error) {
	if total, alone := keys.Abandoned(claim); alone >= crashLoopAfter {
		return false, retry.Permanent(fmt.Errorf("%w %d times while it held this key, %d of them with no other handler running", errCrashLoop, total, alone))
	}
	// Waiting holds back every new handler, so one that never returns must not be waited for.
	patience, cancel := context.WithTimeout(j.Stopping(), e.Timeout)
	defer cancel()
	if !e.Slots.enterAlone(patience) {
		j.Delay()
		j.wait = min(e.Timeout, time.Hour) << min(j.delays, 5)
		e.Logger.Warn("semel: a key that may have killed the process has to run alone, but other handlers are not returning",
			"position", j.Message.String(), "again_in", j.wait)
		return false, attempt.ErrNotStarted
	}
	if e.Store.MarkAlone(e.Working, claim) != nil {
		j.Delay()
		return true, attempt.ErrNotStarted
	}
	return true, nil
}
