package engine

import (
	"cmp"
	"slices"
	"time"
)

// A Snapshot is what an engine holds at one moment.
type Snapshot struct {
	// Held counts the messages that are not finished, and Retrying the lanes whose head has been held up.
	Held, Retrying int
	// Finished and Letters count from the start. Finished includes duplicates and letters.
	Finished, Letters int64
	// ClosedLanes counts the lanes that are parked or being released. It is the whole
	// consumer's count, and so about the same on every instance.
	ClosedLanes int
	// Paused is the operator's reason for a pause, if there is one.
	Paused string
	// Oldest is the unfinished message that arrived first, or nil.
	Oldest *Unfinished
	// Failing has the heads of the retrying lanes that arrived first, in that order.
	Failing []Unfinished
}

// Unfinished describes a message that the engine holds.
type Unfinished struct {
	// Message may be with a worker, so only read what it had on arrival.
	Message Message
	Arrived time.Time
	// Lane is its ordering key.
	Lane string
	// Behind counts the messages that wait behind it in its lane.
	Behind int
	Setback
}

// A Setback is what has kept a message from finishing so far.
type Setback struct {
	Attempts int
	// Err is the handler's last error or the store's, or says that the key is busy.
	Err error
}

// Snapshot looks at every lane, so call it every few seconds at most. It describes up to maxFailing failing messages.
func (e *Engine) Snapshot(maxFailing int) Snapshot {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := Snapshot{Held: e.intake.held.messages, Finished: e.finished.Load(), Letters: e.letters.Load(), Paused: e.gate.paused}
	if e.ClosedLanes != nil {
		s.ClosedLanes = e.ClosedLanes()
	}
	var oldest *lane
	var failing []*lane
	look := func(l *lane) {
		if oldest == nil || byArrival(l, oldest) < 0 {
			oldest = l
		}
		if l.jobs[0].setback.Err == nil {
			return
		}
		s.Retrying++
		if place, _ := slices.BinarySearchFunc(failing, l, byArrival); place < maxFailing {
			failing = slices.Insert(failing, place, l)[:min(len(failing)+1, maxFailing)]
		}
	}
	for _, l := range e.lanes {
		look(l)
	}
	for l := range e.unordered {
		look(l)
	}
	if oldest != nil {
		s.Oldest = new(oldest.describeHead())
	}
	for _, l := range failing {
		s.Failing = append(s.Failing, l.describeHead())
	}
	return s
}

func byArrival(a, b *lane) int { return cmp.Compare(a.jobs[0].arrival, b.jobs[0].arrival) }

func (l *lane) describeHead() Unfinished {
	j := l.jobs[0]
	return Unfinished{Message: j.Message, Arrived: j.arrived, Lane: l.key, Behind: len(l.jobs) - 1, Setback: j.setback}
}

// PausedFor returns the operator's reason for a pause, or "".
func (e *Engine) PausedFor() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.gate.paused
}
