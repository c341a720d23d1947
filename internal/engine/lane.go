package engine

import (
	"slices"
	"time"
)

// All of this file needs the engine's mutex.

// A lane is the jobs that share an ordering key, in order. Its head stays the head until
// that is finished or its partition ends. At any time a lane is in one place: in a queue,
// asleep, or with a worker.
type lane struct {
	// key is empty for a job that needs no order, and so has a lane to itself.
	key  string
	jobs []*Job
	// taken counts the jobs at the front that a worker has.
	taken int
}

// add puts j at the end of its lane.
func (e *Engine) add(key string, j *Job) {
	e.count(j, 1)
	e.intake.arrivals++
	j.arrival = e.intake.arrivals
	if j.lane = e.lanes[key]; j.lane != nil {
		j.lane.jobs = append(j.lane.jobs, j)
		return
	}
	if j.lane = (&lane{key: key, jobs: []*Job{j}}); key != "" {
		e.lanes[key] = j.lane
	} else {
		e.unordered[j.lane] = struct{}{}
	}
	e.intake.lanes++
	e.schedule(j.lane)
}

// schedule finds the place for a lane that is in none.
func (e *Engine) schedule(l *lane) {
	for len(l.jobs) > 0 && l.jobs[0].droppable() {
		e.remove(l, 0)
	}
	if len(l.jobs) == 0 {
		delete(e.lanes, l.key)
		delete(e.unordered, l)
		e.intake.lanes--
		return
	}
	head := l.jobs[0]
	if head.waitsForAnother() {
		head.Delay()
	}
	if head.wait <= 0 || head.lease != nil {
		q := e.queueFor(head)
		if head.probe {
			q.ready = slices.Insert(q.ready, 0, l)
		} else {
			q.ready = append(q.ready, l)
		}
		return
	}
	var timer *time.Timer
	timer = e.after(head.wait, func() {
		if e.sleeping[l] == timer {
			e.wake(l)
		}
	})
	e.sleeping[l], head.wait = timer, 0
}

func (e *Engine) wake(l *lane) {
	e.sleeping[l].Stop()
	delete(e.sleeping, l)
	e.schedule(l)
}

// putBack returns a job that a worker has taken.
func (e *Engine) putBack(j *Job) {
	l := j.lane
	if j.setback = (Setback{j.attempts, j.lastErr}); j.lease == nil {
		e.exit(j)
	}
	if j.finished || j.droppable() {
		e.remove(l, slices.Index(l.jobs, j))
	}
	if l.taken--; l.taken == 0 {
		e.schedule(l)
	}
}

// remove lets go of the lane's ith job. Unless that was acknowledged, the feed gives it back.
func (e *Engine) remove(l *lane, i int) {
	e.count(l.jobs[i], -1)
	if i == 0 {
		l.jobs[0], l.jobs = nil, l.jobs[1:]
	} else {
		l.jobs = slices.Delete(l.jobs, i, i+1)
	}
}

// sweep lets go of the jobs whose partition has ended, unless a worker has them.
func (e *Engine) sweep() {
	for _, l := range e.lanes {
		// A head is left to schedule, since the lane's place depends on it.
		front := max(l.taken, 1)
		rest := slices.DeleteFunc(l.jobs[front:], func(j *Job) bool {
			stopped := j.Stopped()
			if stopped {
				e.count(j, -1)
			}
			return stopped
		})
		l.jobs = l.jobs[:front+len(rest)]
	}
	for l := range e.sleeping {
		if l.jobs[0].droppable() {
			e.wake(l)
		}
	}
	for _, q := range e.queues {
		e.reschedule(q)
	}
	e.dispatch()
}

func (e *Engine) reschedule(q *Queue) {
	ready := q.ready
	q.ready = nil
	for _, l := range ready {
		e.schedule(l)
	}
}
