package attempt

import (
	"context"
	"errors"
	"time"

	"github.com/semel-go/semel/internal/keys"
)

// ErrPanicked stands for the error of work that never returned.
var ErrPanicked = errors.New("the work panicked")

// Work runs while the answer's claim is held, and returns the result to store. Its
// context ends with the cause [keys.ErrLeaseLost] if the claim does.
type Work func(ctx context.Context, answer *keys.Answer) (result []byte, err error)

// A Lease is one attempt under a lease. [TryLease] shows its steps, which the engine takes
// for many attempts at once so that they share round trips.
type Lease struct {
	// Change is what has to be sent to the store before the next step.
	Change *keys.Change

	store   *keys.Store
	answer  keys.Answer
	ran     bool
	failure Failure
}

// TryLease claims the key, runs work, and commits or releases. A panic releases the key and goes on.
func TryLease(ctx context.Context, s *keys.Store, req keys.Request, used *Excuses, work Work) (out Outcome) {
	if ctx.Err() != nil {
		return StoreFailed(context.Cause(ctx))
	}
	l := NewLease(s, req)
	s.Send(ctx, l.Change)
	if refusal, acquired := l.Claimed(ctx); !acquired {
		return refusal
	}
	defer func() {
		s.Send(ctx, l.Change)
		out = l.Finish(ctx, used)
	}()
	l.Run(ctx, work)
	return out
}

// NewLease starts an attempt, whose Change is the claim.
func NewLease(s *keys.Store, req keys.Request) *Lease {
	return &Lease{store: s, Change: s.StartClaim(&req)}
}

// Claimed reports whether the claim acquired the key. If it didn't, the attempt is over.
func (l *Lease) Claimed(ctx context.Context) (refusal Outcome, acquired bool) {
	var err error
	if l.answer, err = l.Change.Claimed(ctx); err != nil {
		return StoreFailed(err), false
	}
	return Refused(l.answer), l.answer.Status == keys.Acquired
}

// Run runs work. The Change is then the commit, or the release if work failed or panicked.
func (l *Lease) Run(ctx context.Context, work Work) {
	var result []byte
	f := Failure{Err: ErrPanicked, Started: time.Now()}
	held, stop := l.answer.Claim.Context(ctx)
	defer func() {
		if stop(nil); f.Err != nil {
			l.Fail(FailureOf(f.Err, f.Started))
		} else {
			l.ran = true
			l.Change.StartCommit(result)
		}
	}()
	result, f.Err = work(held, &l.answer)
}

// Fail stands in for Run, and makes the Change the release.
func (l *Lease) Fail(f Failure) {
	l.ran, l.failure = true, f
	l.Change.StartRelease(ErrorText(f.Err))
}

// Ran reports whether Run or Fail has been called.
func (l *Lease) Ran() bool { return l.ran }

// Succeeded reports whether the work has run without an error.
func (l *Lease) Succeeded() bool { return l.ran && l.failure.Err == nil }

// Finish ends the attempt. If sending its Change failed, it waits for the store. Only a
// holder that could still write, and still had the key, may blame the work.
func (l *Lease) Finish(ctx context.Context, used *Excuses) Outcome {
	if l.failure.Err == nil {
		answer, err := l.Change.Committed(ctx)
		if answer.Status == 0 {
			return StoreFailed(err)
		}
		return Outcome{Kind: Done, Answer: answer, Failure: Failure{Err: err}}
	}
	switch err := l.Change.Released(ctx); {
	case err != nil:
		return StoreFailed(err)
	case l.answer.Claim.Err() != nil && ctx.Err() == nil:
		return Outcome{Kind: Busy, Failure: l.failure}
	}
	return Outcome{Kind: Blame(ctx, l.store, &l.failure, used), Failure: l.failure}
}
