package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/lazyctx"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

const (
	// A key whose claim was abandoned this often runs alone in the process.
	suspectAfter = 2
	// Abandoned this often while alone, it is a dead letter.
	condemnAfter = 3

	givenBack = "given back before its handler started"
)

// leaseMode runs each handler between a claim and a commit.
type leaseMode struct {
	*engine
	handle  func(context.Context, *Message) error
	workers *workers
	ahead   *window
}

func newLeaseMode(e *engine, handle func(context.Context, *Message) error) *leaseMode {
	w := newWorkers(e.cfg.Concurrency)
	return &leaseMode{engine: e, handle: handle, workers: w, ahead: newWindow(w, e.cfg.MaxInFlight)}
}

func (m *leaseMode) advance(l *lane, j *job) *job {
	if !m.ahead.enter(j.partition.stopping) {
		return j
	}
	answer, err := m.store.Claim(j.partition.working, m.requestFor(j))
	if err != nil {
		m.ahead.leave()
		return m.storeFailed(j, err)
	}
	// Each turn of the loop begins with a place in the window, and an answer for j.
	for answer.Status == store.Acquired {
		claim := answer.Claim
		if abandoned, _ := claim.Abandoned(); abandoned >= suspectAfter {
			m.ahead.leave()
			return m.runAlone(j, claim)
		}
		if !m.run(j, claim) {
			return j
		}
		next := m.successor(l, j)
		if next == nil {
			return m.commit(j, claim)
		}
		answer, err = m.store.Advance(j.partition.working, claim, m.requestFor(next))
		if m.committed(j, err) != nil {
			m.ahead.leave()
			if answer.Status == store.Acquired {
				m.release(next, answer.Claim, givenBack)
			}
			m.putBack(l, next)
			return j
		}
		j = next
	}
	m.ahead.leave()
	if answer.Status == 0 {
		return j
	}
	return m.refused(j, &answer)
}

// successor takes the job behind j, with a place in the window, if both are to be had.
func (m *leaseMode) successor(l *lane, j *job) *job {
	if !m.ahead.tryEnter() {
		return nil
	}
	var space [1]*job
	if next := m.follow(l, j, space[:0], 1); len(next) > 0 {
		return next[0]
	}
	m.ahead.leave()
	return nil
}

// run trades j's place in the window for a worker, and reports whether the
// handler succeeded. If it didn't, the claim has been released.
func (m *leaseMode) run(j *job, claim *store.Claim) bool {
	started := m.workers.acquire(j.partition.stopping, 1)
	m.ahead.leave()
	if !started {
		m.release(j, claim, givenBack)
		return false
	}
	f := func() *failure {
		defer m.workers.release(1)
		return m.call(j, claim)
	}()
	if f != nil && m.blame(j, claim, f) {
		m.failed(j, f.err)
	}
	return f == nil
}

func (m *leaseMode) call(j *job, claim *store.Claim) *failure {
	ctx := &lazyctx.Context{Parent: j.partition.working, Guard: claim}
	start, err := time.Now(), claim.Err()
	if err == nil {
		msg := j.attempt(claim.ID(), claim.Reclaimed())
		msg.Fence = claim.Fence()
		err = m.invoke(ctx, func(ctx context.Context) error { return m.handle(ctx, msg) }, j)
	}
	if err == nil {
		return nil
	}
	return newFailure(err, start)
}

func (m *leaseMode) commit(j *job, claim *store.Claim) *job {
	_, err := m.store.Commit(j.partition.working, claim, nil)
	return m.committed(j, err)
}

func (m *leaseMode) committed(j *job, err error) *job {
	switch {
	case err == nil:
		return m.finish(j, observe.Handled, 0)
	case errors.Is(err, store.ErrLeaseLost):
		return m.busy(j)
	}
	return m.storeFailed(j, err)
}

// runAlone handles a key that may have killed the process before. Nothing else
// runs from before its record says so until its outcome is stored, so a claim
// that is abandoned with that mark has only itself to blame.
func (m *leaseMode) runAlone(j *job, claim *store.Claim) *job {
	if total, alone := claim.Abandoned(); alone >= condemnAfter {
		err := fmt.Errorf("the process died %d times while it held this key, %d of them with no other handler running", total, alone)
		if m.release(j, claim, err.Error()) {
			j.doom = &doom{ReasonCrashLoop, err}
		}
		return j
	}
	// Waiting holds back every new handler, so one that never returns must not be waited for.
	patience, cancel := context.WithTimeout(j.partition.stopping, m.cfg.Timeout)
	defer cancel()
	if process.Acquire(patience, wholeProcess) != nil {
		m.release(j, claim, givenBack)
		j.delays++
		j.wait = min(m.cfg.Timeout, time.Hour) << min(j.delays, 5)
		m.cfg.Logger.Warn("semel: a key that may have killed the process has to run alone, but other handlers are not returning",
			"position", j.msg.Position.String(), "again_in", j.wait)
		return j
	}
	defer process.Release(wholeProcess)

	if err := m.store.Isolate(j.partition.working, claim); err != nil {
		m.release(j, claim, givenBack)
		return m.storeFailed(j, err)
	}
	f := m.call(j, claim)
	if f == nil {
		return m.commit(j, claim)
	}
	if m.blame(j, claim, f) {
		m.failed(j, f.err)
	}
	return j
}
