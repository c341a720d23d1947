package engine

import (
	"context"
	"time"

	"github.com/semel-go/semel/observe"
)

// quickHandler is how long Release waits, so that most messages are acknowledged
// before their partition moves.
const quickHandler = 250 * time.Millisecond

// A Partition is one flow of messages from the feed. See consumer.Partition.
type Partition struct {
	engine *Engine
	// local marks one that back-pressure doesn't count.
	local bool
	// stopping ends when none of its jobs may start.
	stopping context.Context
	stop     context.CancelFunc
	// roomMade wakes Room. drained is closed once it has ended and holds nothing.
	roomMade, drained chan struct{}

	// Guarded by the engine's mutex.
	held             load
	wantsRoom, ended bool
	blockedLogged    time.Time
}

// Assign starts a partition.
func (e *Engine) Assign() *Partition {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.intake.partitions++
	return e.newPartition(false)
}

func (e *Engine) newPartition(local bool) *Partition {
	p := &Partition{engine: e, local: local, roomMade: make(chan struct{}, 1), drained: make(chan struct{})}
	p.stopping, p.stop = context.WithCancel(e.Stopping)
	return p
}

// Add puts a job in the lane with that ordering key. An empty key asks for no order.
func (p *Partition) Add(orderingKey string, j *Job) {
	e := p.engine
	j.arrived = time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	if j.partition = p; !j.Stopped() {
		e.add(orderingKey, j)
		e.dispatch()
	}
}

// count notes that the engine holds j, or no longer does. The caller holds the mutex.
func (e *Engine) count(j *Job, change int) {
	p := j.partition
	p.held.add(change, change*j.Size)
	if !p.local {
		e.intake.held.add(change, change*j.Size)
	}
	e.Observe(observe.Event{Kind: observe.InFlight, Count: change})
	if change > 0 {
		return
	}
	if e.intake.finished++; j.Gone != nil {
		j.Gone.Add(-1)
	}
	if p.wantsRoom && p.room().messages > 0 {
		p.wantsRoom = false
		select {
		case p.roomMade <- struct{}{}:
		default:
		}
	}
	if p.ended && p.held.messages == 0 {
		close(p.drained)
	}
}

// Release ends the partition, and gives its running handlers a moment.
func (p *Partition) Release() {
	p.Stop()
	await(p.drained, quickHandler)
}

// Drain ends the partition, and waits for its running handlers for as long as they may take.
func (p *Partition) Drain() {
	p.Stop()
	select {
	case <-p.drained:
		return
	case <-time.After(p.engine.Timeout):
	case <-p.engine.Working.Done():
	}
	await(p.drained, AbortGrace)
}

// Stop ends the partition, and waits for nothing.
func (p *Partition) Stop() {
	e := p.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if p.ended {
		return
	}
	if p.stop(); !p.local {
		e.intake.partitions--
	}
	if p.ended = true; p.held.messages == 0 {
		close(p.drained)
		return
	}
	e.sweep()
}
