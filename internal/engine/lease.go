package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/retry"
)

const (
	// A key whose claim was abandoned this often runs alone in the process.
	aloneAfter = 2
	// Abandoned this often while alone, it is a dead letter.
	crashLoopAfter = 3
)

var errCrashLoop = errors.New("the process died")

// leaseMode runs each handler between a claim and a commit. It has more workers than the
// gate has slots, so that keys are claimed while earlier handlers run.
type leaseMode struct {
	*Engine
	queue  *Queue
	handle func(context.Context, Try) error
}

// NewLease returns the mode that calls handle under a lease.
func NewLease(e *Engine, handle func(context.Context, Try) error) Mode {
	m := &leaseMode{Engine: e, handle: handle}
	m.queue = e.AddQueue(&Queue{Workers: 2 * e.Concurrency, Batch: 1, Work: m.work})
	return m
}

func (m *leaseMode) QueueFor(*Job) *Queue { return m.queue }

// A leaseRun is one worker's run of attempts, in which each commit carries the next claim.
type leaseRun struct {
	*leaseMode
	*Worker
	// alone is set while no other handler may run in the process.
	alone bool
}

func (m *leaseMode) work(w *Worker) {
	r := &leaseRun{leaseMode: m, Worker: w}
	lease, run := attempt.Lease{Store: m.Store, Next: r.takeNext}, r.run
	defer func() {
		if r.alone {
			m.Gate.leaveAlone()
		}
	}()
	for {
		j := w.Jobs[0]
		out := lease.Try(m.Working, j.Message.Request(), &j.excuses, run)
		if m.Apply(j, out); out.Kind != attempt.Done || len(w.Jobs) == 1 {
			return
		}
		m.mu.Lock()
		m.putBack(j)
		w.Jobs = append(w.Jobs[:0], w.Jobs[1])
		m.dispatch()
		m.mu.Unlock()
	}
}

// takeNext takes the head that has waited longest, or else the job behind the present one.
func (r *leaseRun) takeNext() (keys.Request, bool) {
	q, l := r.leaseMode.queue, r.Jobs[0].lane
	r.mu.Lock()
	r.adapt()
	if !r.alone && q.busy <= q.Workers {
		if len(q.ready) > 0 {
			r.Jobs = append(r.Jobs, r.take(q, r.Jobs[1:])...)
		} else if !r.Jobs[0].Stopped() && r.canFollow(l, q) {
			r.Jobs = append(r.Jobs, l.jobs[l.taken])
			l.taken++
		}
	}
	r.mu.Unlock()
	if len(r.Jobs) == 1 {
		return keys.Request{}, false
	}
	return r.Jobs[1].Message.Request(), true
}

// adapt adds a worker while slots go unused and removes one while claims pile up. So a quick
// handler gets large batches, and a slow one leaves few claims behind if the process dies.
func (m *leaseMode) adapt() {
	switch q, waiting := m.queue, int(m.Gate.waiting.Load()); {
	case waiting == 0 && len(q.ready) > 0 && q.Workers < m.MaxInFlight:
		q.Workers++
	case waiting > m.Concurrency && q.Workers > 2*m.Concurrency:
		q.Workers--
	}
}

// run is the work of an attempt.
func (r *leaseRun) run(ctx context.Context, answer *keys.Answer) ([]byte, error) {
	j, claim := r.Jobs[0], answer.Claim
	if abandoned, _ := keys.Abandoned(claim); abandoned >= aloneAfter {
		if err := r.enterAlone(j, claim); err != nil {
			return nil, err
		}
	} else if r.Gate.Enter(j.Stopping(), 1) {
		defer r.Gate.Leave(1)
	} else {
		return nil, attempt.ErrNotStarted
	}
	if claim.Err() != nil {
		return nil, attempt.ErrNotStarted
	}
	try := j.Try(claim.ID(), answer)
	try.Fence = claim.Fence()
	return nil, r.Invoke(ctx, func(ctx context.Context) error { return r.handle(ctx, try) }, j)
}

// enterAlone is for a key that may have killed the process before. Nothing else runs from
// before its record says so until its outcome is stored, so a claim that is abandoned with
// that mark has only itself to blame.
func (r *leaseRun) enterAlone(j *Job, claim *keys.Claim) error {
	if total, alone := keys.Abandoned(claim); alone >= crashLoopAfter {
		return retry.Permanent(fmt.Errorf("%w %d times while it held this key, %d of them with no other handler running", errCrashLoop, total, alone))
	}
	// Waiting holds back every new handler, so one that never returns must not be waited for.
	patience, cancel := context.WithTimeout(j.Stopping(), r.Timeout)
	defer cancel()
	if r.alone = r.Gate.enterAlone(patience); !r.alone {
		j.delay()
		j.wait = min(r.Timeout, time.Hour) << min(j.delays, 5)
		r.Logger.Warn("semel: a key that may have killed the process has to run alone, but other handlers are not returning",
			"position", j.Message.String(), "again_in", j.wait)
		return attempt.ErrNotStarted
	}
	if r.Store.MarkAlone(r.Working, claim) != nil {
		j.delay()
		return attempt.ErrNotStarted
	}
	return nil
}
