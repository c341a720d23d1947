package consumer

import (
	"slices"

	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/internal/stack"
)

// A lane is the jobs that share an ordering key. It exists, with one goroutine
// that works through it, for as long as it has any.
type lane struct {
	key string
	// queue is the jobs behind the head. It is guarded by the engine's mutex.
	queue []*job
}

// enqueue puts j at the end of its lane. The caller holds the mutex.
func (e *engine) enqueue(key string, j *job) {
	if l := e.lanes[key]; l != nil {
		l.queue = append(l.queue, j)
		return
	}
	l := &lane{key: key}
	if key != "" {
		e.lanes[key] = l
	}
	e.flow.awake.Add(1)
	e.goroutines.Go(func() { e.drive(l, j) })
}

// drive works through a lane. A head stays the head until it is finished or its
// partition stops, which is what keeps the order.
func (e *engine) drive(l *lane, head *job) {
	stack.Grow()
	defer e.flow.awake.Add(-1)
	for head != nil {
		switch {
		case head.partition.isStopping():
			e.letGo(head)
			head = nil
		case head.wait > 0:
			e.flow.awake.Add(-1)
			pause.For(head.partition.stopping, head.wait)
			e.flow.awake.Add(1)
			head.wait = 0
		case head.doom != nil:
			head = e.bury(head)
		default:
			head = e.mode.advance(l, head)
		}
		if head == nil {
			head = e.nextHead(l)
		}
	}
}

// nextHead takes the lane's next job, or ends the lane.
func (e *engine) nextHead(l *lane) *job {
	if l.key == "" {
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(l.queue) == 0 {
		delete(e.lanes, l.key)
		return nil
	}
	return l.pop()
}

func (l *lane) pop() *job {
	j := l.queue[0]
	l.queue[0], l.queue = nil, l.queue[1:]
	return j
}

// follow takes jobs from the front of the lane and appends them to taken, until
// that has limit jobs or the next one isn't ready to run straight after head.
func (e *engine) follow(l *lane, head *job, taken []*job, limit int) []*job {
	if l.key == "" || len(taken) >= limit || head.partition.isStopping() {
		return taken
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for len(taken) < limit && len(l.queue) > 0 {
		if j := l.queue[0]; j.partition != head.partition || j.doom != nil || j.wait > 0 || j.solo {
			break
		}
		taken = append(taken, l.pop())
	}
	return taken
}

// putBack returns jobs that follow took to the front of their lane.
func (e *engine) putBack(l *lane, jobs ...*job) {
	if len(jobs) == 0 {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	l.queue = slices.Insert(l.queue, 0, jobs...)
	if p := jobs[0].partition; p.isStopping() {
		e.sweep(l, p) // Drain may have swept while these were out.
	}
}

// sweep lets go of the lane's waiting jobs from p. The caller holds the mutex.
func (e *engine) sweep(l *lane, p *partition) {
	l.queue = slices.DeleteFunc(l.queue, func(j *job) bool {
		if j.partition == p {
			p.remove(j)
		}
		return j.partition == p
	})
}
