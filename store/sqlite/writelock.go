package sqlite

import (
	"context"
	"time"

	sqlite3 "modernc.org/sqlite/lib"
)

const (
	// pollEvery is how often a writer looks whether another process has finished.
	pollEvery = time.Millisecond
	// After writing for longestRun with no break, a process leaves a gap that a poll can't miss.
	longestRun = 100 * time.Millisecond
	gap        = 2 * pollEvery
)

// A writeLock lines up the writers of one process. SQLite's own waiting is a poll that backs off, under
// which a busy writer keeps the file to itself and a renewal may never get it.
type writeLock struct {
	taken chan struct{}
	// These belong to whoever holds it.
	runStarted, lastEnded time.Time
}

func newWriteLock() *writeLock { return &writeLock{taken: make(chan struct{}, 1)} }

func (l *writeLock) lock(ctx context.Context) error {
	select {
	case l.taken <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	idle := time.Since(l.lastEnded)
	if idle >= gap || time.Since(l.runStarted) >= longestRun {
		time.Sleep(gap - idle)
		l.runStarted = time.Now()
	}
	return nil
}

func (l *writeLock) unlock() {
	l.lastEnded = time.Now()
	<-l.taken
}

// whileBusy repeats try for as long as another connection has the lock that it needs.
func whileBusy(ctx context.Context, try func() error) error {
	for {
		if err := try(); resultCode(err) != sqlite3.SQLITE_BUSY {
			return err
		}
		select {
		case <-time.After(pollEvery):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
