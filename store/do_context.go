package store

import (
	"context"

	"github.com/semel-go/semel/internal/lazyctx"
)

// Work is what running work can pass downstream, so that the far side can refuse
// a repeat.
type Work struct {
	// ID stands for the key in its scope, and is the same on every attempt.
	ID ID
	// Fence rises with each new holder of the key. It is zero in a transaction.
	Fence uint64
	// Reclaimed reports that an earlier holder died or was cut off while it had
	// the key, so the work may already have happened.
	Reclaimed bool
}

// WorkFrom describes the work that [Do], [DoTx] or [DoInTx] is running under ctx.
func WorkFrom(ctx context.Context) (Work, bool) {
	w, ok := ctx.Value(workKey{}).(*workContext)
	if !ok {
		return Work{}, false
	}
	return w.work, true
}

type workKey struct{}

// A workContext ends with its parent, with its claim, or when the work returns.
type workContext struct {
	lazyctx.Context

	work Work
}

func leasedContext(parent context.Context, claim *Claim) *workContext {
	return &workContext{lazyctx.Context{Parent: parent, Guard: claim}, Work{claim.id, claim.fence, claim.Reclaimed()}}
}

func (w *workContext) Value(key any) any {
	if key == (workKey{}) {
		return w
	}
	return w.Context.Value(key)
}
