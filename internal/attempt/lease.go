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

// A Lease makes attempts under a lease, one at a time.
type Lease struct {
	Store *keys.Store
	// Next, if set, is called when work has succeeded. It may name the key of the following
	// Try, whose claim then travels with this commit. That holds if the outcome is Done.
	Next func() (keys.Request, bool)

	// claimed is the answer for the key that Next named.
	claimed keys.Answer
}

// Try claims the key, runs work, and commits or releases. A panic releases the key and goes on.
func (l *Lease) Try(ctx context.Context, req keys.Request, used *Excuses, work Work) (out Outcome) {
	answer, err := l.claim(ctx, req)
	if err != nil {
		return StoreFailed(err)
	}
	if answer.Status != keys.Acquired {
		return Refused(answer)
	}

	failure := Failure{Err: ErrPanicked, Started: time.Now()}
	held, stop := answer.Claim.Context(ctx)
	defer func() {
		if stop(nil); failure.Err != nil {
			failure.Ended = time.Now()
			out = release(ctx, l.Store, answer.Claim, failure, used)
		}
	}()
	var result []byte
	if result, failure.Err = work(held, &answer); failure.Err != nil {
		return out
	}
	stop(nil)
	return l.commit(ctx, answer.Claim, result)
}

func (l *Lease) claim(ctx context.Context, req keys.Request) (answer keys.Answer, err error) {
	if answer, l.claimed = l.claimed, answer; answer.Status != 0 {
		return answer, nil
	}
	return l.Store.Claim(ctx, req)
}

func (l *Lease) commit(ctx context.Context, claim *keys.Claim, result []byte) Outcome {
	var (
		next keys.Request
		more bool
		out  = Outcome{Kind: Done}
	)
	if l.Next != nil {
		next, more = l.Next()
	}
	if more {
		out.Answer, l.claimed, out.Err = l.Store.CommitAndClaim(ctx, claim, result, next)
	} else {
		out.Answer, out.Err = l.Store.Commit(ctx, claim, result)
	}
	if out.Answer.Status != 0 {
		return out
	}
	if l.claimed.Status == keys.Acquired {
		_ = l.Store.Release(ctx, l.claimed.Claim, keys.NotStarted) // Otherwise it lapses.
	}
	l.claimed = keys.Answer{}
	return StoreFailed(out.Err)
}

// release gives up the claim of work that failed, and blames the failure. Only a
// holder that could still write, and still had the key, may blame the work.
func release(ctx context.Context, s *keys.Store, claim *keys.Claim, f Failure, used *Excuses) Outcome {
	switch err := s.Release(ctx, claim, ErrorText(f.Err)); {
	case err != nil:
		return StoreFailed(err)
	case claim.Err() != nil && ctx.Err() == nil:
		return Outcome{Kind: Busy, Failure: f}
	}
	return Outcome{Kind: Blame(ctx, s, &f, used), Failure: f}
}
