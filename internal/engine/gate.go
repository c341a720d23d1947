package engine

import (
	"context"
	"math"

	"golang.org/x/sync/semaphore"
)

// process has a place for every running handler, of all consumers, so that a key
// which is suspected of killing the process can run with no other.
var process = semaphore.NewWeighted(wholeProcess)

const wholeProcess = math.MaxInt32

// A Gate decides whether a handler may start. Every mode passes it.
type Gate struct {
	slots *semaphore.Weighted
}

func newGate(concurrency int) *Gate {
	return &Gate{slots: semaphore.NewWeighted(int64(concurrency))}
}

// Enter takes n of the consumer's slots for one handler, and reports false if ctx ended first.
func (g *Gate) Enter(ctx context.Context, n int) bool {
	if g.slots.Acquire(ctx, int64(n)) != nil {
		return false
	}
	if process.Acquire(ctx, 1) != nil {
		g.slots.Release(int64(n))
		return false
	}
	return true
}

// Leave undoes Enter.
func (g *Gate) Leave(n int) {
	process.Release(1)
	g.slots.Release(int64(n))
}

// Borrow takes one more slot for a caller that has entered, if one is free.
func (g *Gate) Borrow() bool { return g.slots.TryAcquire(1) }

// Return gives back borrowed slots.
func (g *Gate) Return(n int) { g.slots.Release(int64(n)) }

// enterAlone waits until no handler runs in the process, and holds all others back until leaveAlone.
func (g *Gate) enterAlone(ctx context.Context) bool { return process.Acquire(ctx, wholeProcess) == nil }

func (g *Gate) leaveAlone() { process.Release(wholeProcess) }
