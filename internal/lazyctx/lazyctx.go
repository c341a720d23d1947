// Package lazyctx gives handlers a context that costs nothing until it is used.
// Hooking into a parent and setting a timer cost as much as a claim in memory does.
package lazyctx

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Guard can end a context for a reason of its own, as a claim does when it is lost.
type Guard interface {
	Context(parent context.Context) (context.Context, context.CancelCauseFunc)
}

// A Context ends with its parent, with its guard, at its deadline, or at End.
type Context struct {
	Parent context.Context
	// Guard and Until are optional.
	Guard Guard
	Until time.Time

	mu     sync.Mutex
	ended  bool
	hooked atomic.Pointer[hooked]
}

type hooked struct {
	context.Context

	cancelGuarded context.CancelCauseFunc
	cancel        context.CancelFunc
}

func (h *hooked) end() {
	if h.cancelGuarded != nil {
		h.cancelGuarded(nil) // which ends a deadline's context under it too
	} else {
		h.cancel()
	}
}

// Deadline implements [context.Context].
func (c *Context) Deadline() (time.Time, bool) {
	if earlier, ok := c.Parent.Deadline(); c.Until.IsZero() || ok && earlier.Before(c.Until) {
		return earlier, ok
	}
	return c.Until, true
}

// Done implements [context.Context].
func (c *Context) Done() <-chan struct{} { return c.hook().Done() }

// Err implements [context.Context].
func (c *Context) Err() error { return c.hook().Err() }

// Value implements [context.Context].
func (c *Context) Value(key any) any {
	// Package context finds a cause through Value, after it has called Err or Done.
	if h := c.hooked.Load(); h != nil {
		return h.Value(key)
	}
	return c.Parent.Value(key)
}

// End cancels the context, which makes no use of its guard from then on.
func (c *Context) End() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended, c.Guard = true, nil
	if h := c.hooked.Load(); h != nil {
		h.end()
	}
}

func (c *Context) hook() *hooked {
	if h := c.hooked.Load(); h != nil {
		return h
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.hooked.Load(); h != nil {
		return h
	}
	h := &hooked{Context: c.Parent}
	if c.Guard != nil {
		h.Context, h.cancelGuarded = c.Guard.Context(h.Context)
	}
	if !c.Until.IsZero() {
		h.Context, h.cancel = context.WithDeadline(h.Context, c.Until)
	} else if c.Guard == nil {
		h.Context, h.cancel = context.WithCancel(h.Context)
	}
	if c.ended {
		h.end()
	}
	c.hooked.Store(h)
	return h
}
