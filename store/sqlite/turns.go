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

// turns lines up the writers of one process. SQLite's own waiting is a poll that backs off, under
// which a busy writer keeps the file to itself and a renewal may never get it.
type turns struct {
	taken chan struct{}
	// These belong to whoever has the turn.
	runStarted, lastEnded time.Time
}

func newTurns() *turns { return &turns{taken: make(chan struct{}, 1)} }

func (t *turns) take(ctx context.Context) error {
	select {
	case t.taken <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	idle := time.Since(t.lastEnded)
	if idle >= gap || time.Since(t.runStarted) >= longestRun {
		time.Sleep(gap - idle)
		t.runStarted = time.Now()
	}
	return nil
}

func (t *turns) end() {
	t.lastEnded = time.Now()
	<-t.taken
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
