package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/semel-go/semel/observe"
)

// abortGrace is how long handlers get to return after the shutdown deadline has
// cancelled them, so that their keys are released and not left to lapse.
const abortGrace = 2 * time.Second

var errShutdown = errors.New("consumer: the shutdown deadline has passed")

// A partition is one flow of messages from the feed.
type partition struct {
	engine *engine

	// stopping ends when none of its jobs may start.
	stopping context.Context
	stop     context.CancelFunc
	// working ends at the shutdown deadline. Handlers and store calls run under it.
	working context.Context
	abort   context.CancelCauseFunc

	// These wake Room and Drain.
	roomMade, drained chan struct{}
	emptied           chan struct{}

	// Guarded by the engine's mutex.
	held      load
	wantsRoom bool
	ended     bool
}

// Assign implements [Intake].
func (e *engine) Assign() Partition {
	p := &partition{engine: e, roomMade: make(chan struct{}, 1), emptied: make(chan struct{}, 1), drained: make(chan struct{})}
	p.stopping, p.stop = context.WithCancel(e.stopping)
	p.working, p.abort = context.WithCancelCause(context.WithoutCancel(e.stopping))
	e.mu.Lock()
	defer e.mu.Unlock()
	e.flow.partitions++
	return p
}

func (p *partition) isStopping() bool { return p.stopping.Err() != nil }

// Deliver implements [Partition].
func (p *partition) Deliver(m Message, receipt Receipt) {
	e := p.engine
	j := e.newJob(m, receipt, p)
	key := e.orderingKey(&j.msg)

	e.mu.Lock()
	defer e.mu.Unlock()
	if p.isStopping() {
		return
	}
	p.count(j, 1)
	e.enqueue(key, j)
}

// letGo ends the engine's hold on j. Unless it was acknowledged, the feed gives it back.
func (e *engine) letGo(j *job) {
	e.mu.Lock()
	defer e.mu.Unlock()
	j.partition.remove(j)
}

// remove is letGo for a caller that holds the mutex.
func (p *partition) remove(j *job) {
	p.count(j, -1)
	p.engine.flow.finished++
	if p.wantsRoom && p.room().messages > 0 {
		p.wantsRoom = false
		signal(p.roomMade)
	}
	if p.held.messages == 0 {
		signal(p.emptied)
	}
}

func (p *partition) count(j *job, change int) {
	p.held.add(change, change*j.size)
	p.engine.flow.held.add(change, change*j.size)
	p.engine.observe(observe.Event{Kind: observe.InFlight, Count: change})
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Release implements [Partition].
func (p *partition) Release() {
	p.end()
	select {
	case <-p.drained:
	case <-time.After(250 * time.Millisecond):
	}
}

// Drain implements [Partition].
func (p *partition) Drain() {
	p.end()
	<-p.drained
}

func (p *partition) end() {
	e := p.engine
	p.stop()
	e.mu.Lock()
	defer e.mu.Unlock()
	if p.ended {
		return
	}
	p.ended = true
	e.flow.partitions--
	for _, l := range e.lanes {
		e.sweep(l, p)
	}
	e.released.Go(func() {
		defer close(p.drained)
		p.awaitEmpty(e.cfg.Timeout, e.stopping.Done())
		if e.stopping.Err() != nil {
			p.awaitEmpty(e.cfg.ShutdownTimeout, nil)
		}
		p.abort(errShutdown)
		p.awaitEmpty(abortGrace, nil)
	})
}

func (p *partition) awaitEmpty(limit time.Duration, stop <-chan struct{}) {
	deadline := time.After(limit)
	for {
		p.engine.mu.Lock()
		empty := p.held.messages == 0
		p.engine.mu.Unlock()
		if empty {
			return
		}
		select {
		case <-p.emptied:
		case <-stop:
			return
		case <-deadline:
			return
		}
	}
}
