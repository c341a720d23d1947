package store

import (
	"context"
	"sync"
	"sync/atomic"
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
// Hooking into the parent costs as much as a claim in memory does, so that waits
// until someone asks whether the context has ended.
type workContext struct {
	context.Context

	work  Work
	claim *Claim // nil in a transaction

	mu     sync.Mutex
	ended  bool
	hooked atomic.Pointer[hookedContext]
}

type hookedContext struct {
	context.Context

	cancel context.CancelCauseFunc
}

func leasedContext(parent context.Context, claim *Claim) *workContext {
	return &workContext{Context: parent, claim: claim, work: Work{claim.id, claim.fence, claim.Reclaimed()}}
}

func (w *workContext) Done() <-chan struct{} { return w.hook().Done() }

func (w *workContext) Err() error { return w.hook().Err() }

func (w *workContext) Value(key any) any {
	if key == (workKey{}) {
		return w
	}
	// Package context finds a cause through Value, after it has called Err or Done.
	if hooked := w.hooked.Load(); hooked != nil {
		return hooked.Value(key)
	}
	return w.Context.Value(key)
}

func (w *workContext) hook() *hookedContext {
	if hooked := w.hooked.Load(); hooked != nil {
		return hooked
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.hooked.Load() == nil {
		hooked := new(hookedContext)
		if w.claim != nil {
			hooked.Context, hooked.cancel = w.claim.Context(w.Context)
		} else {
			hooked.Context, hooked.cancel = context.WithCancelCause(w.Context)
		}
		if w.ended {
			hooked.cancel(nil)
		}
		w.hooked.Store(hooked)
	}
	return w.hooked.Load()
}

func (w *workContext) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
	if hooked := w.hooked.Load(); hooked != nil {
		hooked.cancel(nil)
	}
}
