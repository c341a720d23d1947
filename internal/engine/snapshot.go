package engine

import "time"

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
}

// Unfinished describes a message that the engine holds.
type Unfinished struct {
	// Message may be with a worker, so only read what it had on arrival.
	Message Message
	Arrived time.Time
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

// Snapshot looks at every lane, so call it every few seconds at most.
func (e *Engine) Snapshot() Snapshot {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := Snapshot{Held: e.intake.held.messages, Finished: e.finished.Load(), Letters: e.letters.Load(), Paused: e.gate.paused}
	if e.ClosedLanes != nil {
		s.ClosedLanes = e.ClosedLanes()
	}
	var oldest *lane
	look := func(l *lane) {
		if l.jobs[0].setback.Err != nil {
			s.Retrying++
		}
		if oldest == nil || l.jobs[0].arrival < oldest.jobs[0].arrival {
			oldest = l
		}
	}
	for _, l := range e.lanes {
		look(l)
	}
	for l := range e.unordered {
		look(l)
	}
	if oldest != nil {
		j := oldest.jobs[0]
		s.Oldest = &Unfinished{Message: j.Message, Arrived: j.arrived, Behind: len(oldest.jobs) - 1, Setback: j.setback}
	}
	return s
}

// PausedFor returns the operator's reason for a pause, or "".
func (e *Engine) PausedFor() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.gate.paused
}
