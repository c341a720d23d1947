package consumer

import (
	"context"
	"math"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// process has a place for every running handler, of all consumers, so that a key
// which is suspected of killing the process can run with no other.
var process = semaphore.NewWeighted(wholeProcess)

const wholeProcess = math.MaxInt32

// workers limits how many of one consumer's handlers run at once.
type workers struct {
	size  int64
	slots *semaphore.Weighted
	// waiting counts those that want a worker and have none.
	waiting atomic.Int64
}

func newWorkers(size int) *workers {
	return &workers{size: int64(size), slots: semaphore.NewWeighted(int64(size))}
}

// acquire takes n workers for one handler, and reports false if ctx ended first.
func (w *workers) acquire(ctx context.Context, n int64) bool {
	if !w.slots.TryAcquire(n) {
		w.waiting.Add(1)
		err := w.slots.Acquire(ctx, n)
		w.waiting.Add(-1)
		if err != nil {
			return false
		}
	}
	if process.Acquire(ctx, 1) != nil {
		w.slots.Release(n)
		return false
	}
	return true
}

// borrow takes one more worker for a caller that has some, if one is idle.
func (w *workers) borrow() bool { return w.slots.TryAcquire(1) }

func (w *workers) giveBack(borrowed int) { w.slots.Release(int64(borrowed)) }

func (w *workers) release(n int64) {
	process.Release(1)
	w.slots.Release(n)
}

// A window limits the claims that are made ahead of the workers. It widens while
// they go hungry and narrows while claims pile up, so that a quick handler gets
// large batches and a slow one leaves few claims behind if the process dies.
type window struct {
	workers *workers
	places  chan struct{}
	size    atomic.Int64
	waiting atomic.Int64
}

func newWindow(w *workers, limit int) *window {
	win := &window{workers: w, places: make(chan struct{}, max(int64(limit), w.size))}
	win.size.Store(w.size)
	for range w.size {
		win.places <- struct{}{}
	}
	return win
}

func (w *window) tryEnter() bool {
	select {
	case <-w.places:
		return true
	default:
		return false
	}
}

// enter takes a place, and reports false if ctx ended first.
func (w *window) enter(ctx context.Context) bool {
	if w.tryEnter() {
		return true
	}
	w.waiting.Add(1)
	defer w.waiting.Add(-1)
	select {
	case <-w.places:
		return true
	case <-ctx.Done():
		return false
	}
}

func (w *window) leave() {
	size, queued := w.size.Load(), w.workers.waiting.Load()
	if queued > w.workers.size && size > w.workers.size && w.size.CompareAndSwap(size, size-1) {
		return
	}
	w.places <- struct{}{}
	if queued == 0 && w.waiting.Load() > 0 && size < int64(cap(w.places)) && w.size.CompareAndSwap(size, size+1) {
		w.places <- struct{}{}
	}
}
