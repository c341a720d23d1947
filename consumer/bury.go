package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// putTimeout bounds one try at storing a letter.
const putTimeout = 30 * time.Second

// A doom is why a job is to become a dead letter.
type doom struct {
	reason Reason
	err    error
}

// bury makes j a dead letter: it claims the key, stores the letter, notes the
// delivery in the released record and acknowledges. The claim makes sure that no
// other holder is at work on the key, or has finished it meanwhile.
func (e *engine) bury(j *job) *job {
	letter, request, outcome := e.letterFor(j), e.requestFor(j), observe.DeadLetter
	if j.doom.reason == ReasonMismatch {
		outcome = observe.Mismatch
	}
	if j.doom.reason == ReasonMismatch || j.doom.reason == ReasonNoKey {
		// It has no record of its own to note the delivery in, so the letter gets one.
		request.Scope, request.Key = store.Scope{Name: e.cfg.Name, Topic: "semel.dead-letter"}, letter.ID
	}
	ctx := j.partition.working
	answer, err := e.store.Claim(ctx, request)
	if err != nil {
		return e.storeFailed(j, err)
	}
	if answer.Status != store.Acquired {
		return e.refused(j, &answer)
	}

	reason := fmt.Sprintf("dead letter %s (%s): %s", letter.ID, letter.Reason, letter.Error)
	if err := e.put(ctx, answer.Claim, letter); err != nil {
		e.release(j, answer.Claim, "not yet a "+reason)
		return j.delay()
	}
	if err := e.store.Bury(ctx, answer.Claim, reason); err != nil {
		return e.storeFailed(j, err)
	}
	e.cfg.Logger.Error("semel: a message became a dead letter", "letter", letter.ID, "position", j.msg.Position.String(),
		"reason", string(letter.Reason), "attempts", letter.Attempts, "error", letter.Error)
	return e.finish(j, outcome, 0)
}

func (e *engine) letterFor(j *job) *Letter {
	letter := &Letter{
		ID: letterID(&j.msg), Consumer: e.cfg.Name, Message: *j.msg.clone(), Rekeyed: j.origin == observe.KeyReplay,
		Reason: j.doom.reason, Error: errorText(j.doom.err), Attempts: j.attempts, Time: time.Now(),
	}
	if j.request.Key != "" {
		letter.Message.ID = j.request.Scope.ID(j.request.Key)
	}
	return letter
}

// put stores the letter, for as long as the claim holds.
func (e *engine) put(ctx context.Context, claim *store.Claim, letter *Letter) error {
	held, stop := claim.Context(ctx)
	defer stop(nil)
	if err := claim.Err(); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(held, putTimeout)
	defer cancel()

	err := e.cfg.DeadLetter.Put(bounded, letter)
	switch {
	case errors.Is(err, ErrHalted):
		e.fail(err)
	case retry.IsPermanent(err):
		e.fail(fmt.Errorf("consumer: store the dead letter for %v: %w", letter.Message.Position, err))
	case err == nil || held.Err() == nil:
		e.outages.ReportTry("dead letters", err)
	}
	return err
}
