package engine

import (
	"context"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/keys"
)

const (
	// A few round trips of this size keep a store busy while handlers run.
	tripSize    = 256
	tripsAtOnce = 4
)

// LeaseWork is what a job does under its claim. It calls the handler through [Engine.Invoke].
type LeaseWork func(ctx context.Context, j *Job, claim *keys.Claim, try Try) error

// leaseMode takes each lane's head through three queues: its key is claimed with many
// others, its handler runs, and the key is committed or released with many others.
type leaseMode struct {
	*Engine
	handle             LeaseWork
	claims, runs, ends *Queue

	// claiming counts the claims under way. With those that wait to run they are kept to
	// mostAhead. Both are guarded by the engine's mutex.
	claiming, mostAhead int
}

// NewLease returns the mode that calls handle under a lease.
func NewLease(e *Engine, handle LeaseWork) Mode {
	m := &leaseMode{Engine: e, handle: handle, mostAhead: e.Concurrency}
	// Earlier queues are served first, and each makes room for the next.
	m.runs = e.AddQueue(&Queue{Workers: e.Concurrency, Batch: 1, Work: m.run, Runs: true})
	m.ends = e.AddQueue(&Queue{Workers: tripsAtOnce, Batch: tripSize, Work: m.end})
	m.claims = e.AddQueue(&Queue{
		Workers: tripsAtOnce, Batch: tripSize, Work: m.claim,
		Admits: true, headsOnly: true, room: m.roomAhead, onTake: func() { m.claiming++ },
	})
	return m
}

func (m *leaseMode) QueueFor(j *Job) *Queue {
	switch {
	case j.lease == nil:
		return m.claims
	case j.lease.Ran() || j.Stopped() || m.turnsBack(j):
		return m.ends
	}
	return m.runs
}

// roomAhead is how many more keys may be claimed ahead of their handlers.
func (m *leaseMode) roomAhead() int {
	ahead := m.claiming + len(m.runs.ready)
	if m.Rate > 0 { // Claims that piled up would all start at once.
		return m.Concurrency - m.runs.busy - ahead
	}
	return m.mostAhead - ahead
}

// claimed takes note that n claims have come back. More may be made if handlers were waiting
// for them, and fewer if claims pile up. So a quick handler gets large batches, and a slow
// one leaves few claims behind if the process dies.
func (m *leaseMode) claimed(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch waiting := len(m.runs.ready); {
	case waiting == 0 && m.runs.busy < m.runs.Workers && len(m.claims.ready) > 0:
		m.mostAhead = min(m.mostAhead+n, max(m.MaxInFlight, m.Concurrency))
	case waiting > m.Concurrency:
		m.mostAhead = max(m.mostAhead-n, m.Concurrency)
	}
	m.claiming -= n
}

func (m *leaseMode) claim(w *Worker) {
	m.send(nil, w.Jobs)
	for _, j := range w.Jobs {
		if refusal, acquired := j.lease.Claimed(m.Working); !acquired {
			j.lease = nil
			m.Apply(j, refusal)
		}
	}
	m.claimed(len(w.Jobs))
}

// send ends the attempts of some jobs, and starts those of others, in one round trip.
func (m *leaseMode) send(ending, starting []*Job) {
	changes := make([]*keys.Change, 0, len(ending)+len(starting))
	for _, j := range ending {
		if !j.lease.Ran() {
			j.lease.Fail(attempt.Failure{Err: attempt.ErrNotStarted})
		}
		changes = append(changes, j.lease.Change)
	}
	for _, j := range starting {
		j.lease = attempt.NewLease(m.Store, j.Message.Request())
		changes = append(changes, j.lease.Change)
	}
	m.Store.Send(m.Working, changes...)
}

func (m *leaseMode) run(w *Worker) {
	j, alone := w.Jobs[0], false
	defer func() {
		if alone { // until its outcome is stored
			m.send(w.Jobs, nil)
			m.finishLease(j)
			m.Slots.leaveAlone()
		}
	}()
	j.lease.Run(m.Working, func(ctx context.Context, answer *keys.Answer) (_ []byte, err error) {
		claim := answer.Claim
		if isSuspect(claim) {
			if alone, err = m.enterAlone(j, claim); err != nil {
				return nil, err
			}
		} else if m.Slots.Enter(j.Stopping(), 1) {
			defer m.Slots.Leave(1)
		} else {
			return nil, attempt.ErrNotStarted
		}
		if claim.Err() != nil {
			return nil, attempt.ErrNotStarted
		}
		try := j.Try(claim.ID(), answer)
		try.Fence = claim.Fence()
		if err = m.handle(ctx, j, claim, try); err != nil {
			m.NoteFailure(j, err)
		} else {
			m.noteSuccess(j, false)
		}
		return nil, err
	})
}

// end commits or releases the jobs' keys. The claim for the job behind each travels in the
// same round trip, which doubles the speed of a busy lane.
func (m *leaseMode) end(w *Worker) {
	ending := w.Jobs
	behind := m.takeFollowers(w)
	followers := w.Jobs[len(ending):]
	m.send(ending, followers)
	for _, j := range ending {
		if j.lease.Change.Failed() {
			j.endFailed = true // It waits for the store by itself, as a chore.
		} else {
			m.finishLease(j)
		}
	}
	for i, j := range followers {
		refusal, acquired := j.lease.Claimed(m.Working)
		switch {
		case acquired && behind[i].finished:
			continue
		case acquired: // Claims are for heads.
			m.send([]*Job{j}, nil)
			j.lease.Finish(m.Working, &j.excuses)
		case refusal.Kind == attempt.Duplicate:
			m.Apply(j, refusal)
		}
		j.lease = nil
	}
	m.claimed(len(followers))
}

// takeFollowers adds the job behind each of the worker's that has succeeded, unless other
// lanes have waited longer for a claim. It returns the job that each is behind.
func (m *leaseMode) takeFollowers(w *Worker) (behind []*Job) {
	m.mu.Lock()
	defer m.mu.Unlock()
	room := 0
	if !m.outage.suspected {
		room = m.room(m.claims) - len(m.claims.ready)
	}
	for _, j := range w.Jobs {
		if l := j.lane; room > 0 && j.lease.Succeeded() && !j.Stopped() && m.canFollow(l, m.claims) {
			w.Jobs = append(w.Jobs, l.jobs[l.taken])
			behind = append(behind, j)
			m.admit(m.claims, l.jobs[l.taken])
			room--
		}
	}
	return behind
}

func (e *Engine) finishLease(j *Job) {
	out := j.lease.Finish(e.Working, &j.excuses)
	e.Apply(j, out)
	j.lease, j.endFailed = nil, false
}
