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

// Slots are the part of the gate that limits how many handlers run at once.
type Slots struct {
	free *semaphore.Weighted
}

func newSlots(concurrency int) *Slots {
	return &Slots{free: semaphore.NewWeighted(int64(concurrency))}
}

// Enter takes n of the consumer's slots for one handler, and reports false if ctx ended first.
func (s *Slots) Enter(ctx context.Context, n int) bool {
	if s.free.Acquire(ctx, int64(n)) != nil {
		return false
	}
	if process.Acquire(ctx, 1) != nil {
		s.free.Release(int64(n))
		return false
	}
	return true
}

// Leave undoes Enter.
func (s *Slots) Leave(n int) {
	process.Release(1)
	s.free.Release(int64(n))
}

// Borrow takes one more slot for a caller that has entered, if one is free.
func (s *Slots) Borrow() bool { return s.free.TryAcquire(1) }

// Return gives back borrowed slots.
func (s *Slots) Return(n int) { s.free.Release(int64(n)) }

// enterAlone waits until no handler runs in the process, and holds all others back until leaveAlone.
func (s *Slots) enterAlone(ctx context.Context) bool {
	return process.Acquire(ctx, wholeProcess) == nil
}

func (s *Slots) leaveAlone() { process.Release(wholeProcess) }
