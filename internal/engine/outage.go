package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/retry"
)

// This file tells an outage of something that the handler needs from a bad message.
// Attempts are for finding a bad message, so an outage spends none.

const (
	// outageLanes is how many lanes fail in a row, with no success, in an outage.
	outageLanes = 3
	// An outage is reported once it has lasted declareAfter. Until then it may be bad luck,
	// and any success ends it.
	declareAfter = time.Second

	firstProbe, slowestProbe = 10 * time.Millisecond, 5 * time.Second

	// So many untried messages may still run before the probes begin, which settles bad luck
	// at no cost. If hardly anything succeeds between two outages, they are more likely one
	// long run of bad messages, and the number grows until it gets past them.
	fewSpareTries, mostSpareTries = 4, 4096

	handlerPart = "handler"
)

// outageRule is guarded by the engine's mutex, but for its atomic fields.
type outageRule struct {
	// failures numbers the handlers' failures. Those up to disproved were followed by a
	// success: a run that started later, and committed.
	failures, disproved atomic.Uint64
	// troubled lets a success skip the lock while there is nothing for it to change.
	troubled atomic.Bool

	// streak has the lanes that have failed since a handler last succeeded.
	streak []*lane
	// suspected closes the gate, from failure number first on. declared says so to operators.
	suspected, declared bool
	first               uint64
	since               time.Time
	lastErr             error

	spareTries, lastSpareTries int
	// successes counts those since the last outage, while that matters.
	successes  int
	probes     int
	probeTimer *time.Timer
	// held has the lanes that have failed, while they wait for their turn as a probe.
	held *Queue
	// Jobs that arrived up to spendUpTo spend their attempts regardless, as an operator has asked.
	spendUpTo uint64
}

// SpendAttempts ends an outage, and takes the failures of the messages now held for their own.
func (e *Engine) SpendAttempts() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.outage.spendUpTo, e.outage.streak = e.intake.arrivals, nil
	e.endOutage()
	e.dispatch()
}

// NoteFailure takes the error of a handler that ran for j alone as evidence. It comes before
// the key is released, so that few more calls reach a dependency that is down.
func (e *Engine) NoteFailure(j *Job, err error) {
	if retry.IsPermanent(err) || retry.IsSnooze(err) || attempt.IsBlamed(err) ||
		errors.Is(err, attempt.ErrNotStarted) || attempt.LostRace(err) || e.Working.Err() != nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	r, named := &e.outage, retry.IsOutage(err)
	failedAgain := j.failedAt != 0 && j.failedAt <= j.disprovedBefore
	j.failedAsProbe = j.probe
	j.onItsOwn = j.arrival <= r.spendUpTo || !named && (e.NoOutageRule || !r.declared && (j.onItsOwn || failedAgain))
	j.failedAt = r.failures.Add(1)
	if r.troubled.Store(true); j.onItsOwn {
		return
	}
	sameLane := func(l *lane) bool { return l == j.lane || l.key != "" && l.key == j.lane.key }
	if len(r.streak) < outageLanes && !slices.ContainsFunc(r.streak, sameLane) {
		r.streak = append(r.streak, j.lane)
	}
	if r.lastErr = err; !r.suspected && (named || len(r.streak) == outageLanes) {
		e.suspectOutage(j.failedAt)
	}
}

func (e *Engine) suspectOutage(failure uint64) {
	r := &e.outage
	r.suspected, r.first, r.since, r.probes = true, failure, time.Now(), 0
	if r.spareTries = fewSpareTries; r.successes <= outageLanes {
		r.spareTries = min(max(8*r.lastSpareTries, fewSpareTries), mostSpareTries)
	}
	r.lastSpareTries, r.successes = r.spareTries, 0
	e.scheduleProbe()
}

// noteSuccess is for a handler that has returned nil, and again once that is committed.
func (e *Engine) noteSuccess(j *Job, committed bool) {
	r := &e.outage
	if !r.troubled.Load() {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if committed {
		r.disproved.Store(max(r.disproved.Load(), j.failuresBefore))
		r.successes++
	}
	// A lease's commit comes late, when it says nothing of the failures since its handler returned.
	recent := committed == (j.lease == nil)
	if r.declared && committed && j.failuresBefore >= r.first || !r.declared && recent {
		r.streak = r.streak[:0]
		e.endOutage()
		e.dispatch()
	}
	r.troubled.Store(r.suspected || len(r.streak) > 0 || r.successes <= outageLanes || r.disproved.Load() < r.failures.Load())
}

func (e *Engine) endOutage() {
	r := &e.outage
	if !r.suspected {
		return
	}
	if r.declared {
		e.gate.ramp = min(e.gate.inside+rampFrom, rampTo-1) // Probes that hang are still inside.
		e.Outages.Report(handlerPart, nil)
	}
	r.probeTimer.Stop()
	r.suspected, r.declared, r.probeTimer = false, false, nil
	e.reschedule(r.held)
}

// scheduleProbe doesn't wait for the last probe to end, as that may hang.
func (e *Engine) scheduleProbe() {
	r := &e.outage
	var timer *time.Timer
	timer = e.after(min(firstProbe<<min(r.probes, 10), slowestProbe), func() {
		switch {
		case r.probeTimer != timer:
		case e.intake.lanes == 0 || e.Stopping.Err() != nil: // Nothing is held up. The next failure starts it again.
			e.endOutage()
		default:
			e.probe()
			e.scheduleProbe()
		}
	})
	r.probeTimer = timer
}

// probe lets one message through: by turns the newest that is untried, which gets past bad
// messages, and the one that failed longest ago.
func (e *Engine) probe() {
	r := &e.outage
	if time.Since(r.since) >= declareAfter {
		e.Outages.Report(handlerPart, fmt.Errorf("no message succeeds, so none spends an attempt; if the messages are at fault, "+
			"run `semel resume --spend-attempts --name %s`; the last error: %s", e.Name, attempt.ErrorText(r.lastErr)))
		r.declared = true
		e.sweep() // It gives back the keys that were claimed ahead.
	}
	r.probes++
	from, at, waiting := r.held, 0, false
	var newest *Job
	for _, q := range e.queues {
		for i := 0; (q.Admits || q.Runs) && i < len(q.ready); i++ {
			head := q.ready[i].jobs[0]
			if waiting = waiting || head.probe; head.failedAt == 0 && (newest == nil || head.arrival > newest.arrival) {
				newest, from, at = head, q, i
			}
		}
	}
	if waiting || newest != nil && r.spareTries > 0 {
		return // Something will run as soon as it can.
	}
	if r.probes%2 == 0 && len(r.held.ready) > 0 {
		from, at = r.held, 0
	}
	if len(from.ready) > 0 {
		l := from.ready[at]
		from.ready, l.jobs[0].probe = slices.Delete(from.ready, at, at+1), true
		e.schedule(l)
	}
}

// inOutage reports whether j's failure is to be put down to an outage.
func (e *Engine) inOutage(j *Job, err error) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return j.arrival > e.outage.spendUpTo && (retry.IsOutage(err) || (e.outage.suspected || j.failedAsProbe) && !e.NoOutageRule)
}

// mayBeOutage reports whether lanes that are running or about to could yet show that j's
// last failure was the start of an outage.
func (e *Engine) mayBeOutage(j *Job) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := &e.outage
	if j.onItsOwn || j.failedAt <= r.disproved.Load() {
		return false
	}
	untried := e.intake.lanes - len(e.sleeping)
	for _, l := range r.streak {
		if len(l.jobs) > 0 && e.sleeping[l] == nil {
			untried--
		}
	}
	return untried > 0 && untried+len(r.streak) >= outageLanes
}

// oldestFirst puts the lanes of a batch that was given up back in front of newer ones. If they
// hold bad messages, the healthy ones are then still there to show it.
func (q *Queue) oldestFirst() {
	rank := func(l *lane) uint64 {
		if l.jobs[0].probe {
			return 0
		}
		return l.jobs[0].arrival
	}
	slices.SortFunc(q.ready, func(a, b *lane) int { return cmp.Compare(rank(a), rank(b)) })
}
