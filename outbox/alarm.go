package outbox

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// The relay reads no sooner than quickestPoll after its last read, so that busy writers share
	// reads. It polls at busyPoll while it finds events, and backs off to idlePoll when it doesn't.
	quickestPoll = time.Millisecond
	busyPoll     = 5 * time.Millisecond
	idlePoll     = 100 * time.Millisecond
	// commitWithin is how long after an Add a commit is taken for that of its transaction.
	commitWithin = 2 * time.Second
)

// A signal wakes one goroutine, however often it is raised in the meantime.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// An alarm tells the relay when to read. A commit by semel in this process wakes it at once.
// Nobody tells it of the commit of a caller's own transaction, so an Add has it poll quickly
// for a moment. Other processes' events are found by polling alone, since NOTIFY would make
// all of a server's commits take turns.
type alarm struct {
	added, committed signal
	epoch            time.Time
	// commitsUntil is the time since epoch until which commits are of interest.
	commitsUntil atomic.Int64
	// poll belongs to the relay.
	poll time.Duration
}

func newAlarm() *alarm {
	return &alarm{added: newSignal(), committed: newSignal(), epoch: time.Now(), poll: busyPoll}
}

func (a *alarm) noteAdd() {
	a.commitsUntil.Store(int64(time.Since(a.epoch) + commitWithin))
	a.added.raise()
}

func (a *alarm) noteCommit() {
	if int64(time.Since(a.epoch)) < a.commitsUntil.Load() {
		a.committed.raise()
	}
}

// wait returns when the read that follows one at lastRead is due, or ctx has ended.
func (a *alarm) wait(ctx context.Context, lastRead time.Time, found bool) {
	if a.poll = min(a.poll*3/2, idlePoll); found {
		a.poll = min(a.poll, busyPoll)
	}
	timer := time.NewTimer(a.poll)
	defer timer.Stop()
	for added, committed := a.added, a.committed; ; {
		select {
		case <-added:
			a.poll, added = quickestPoll, nil
			timer.Reset(quickestPoll)
		case <-committed:
			added, committed = nil, nil
			timer.Reset(quickestPoll - time.Since(lastRead))
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		}
	}
}
