package engine

import (
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/observe"
)

// This file is what package park needs of the engine.

// A Guard keeps the order of a job's lane past a dead letter.
type Guard interface {
	// Close closes the lane of a job that has failed for good, and calls storeLetter with the
	// lane's name on the way. After an error it is called again.
	Close(j *Job, storeLetter func(lane string) error) error
	// MetLetter says that the job is a dead letter already, so its lane may have been closed
	// elsewhere. Nothing behind it has started.
	MetLetter()
}

// Claimed reports whether the job holds a lease, which its mode has to end.
func (j *Job) Claimed() bool { return j.lease != nil }

// Acknowledge finishes a job that stood for no work.
func (j *Job) Acknowledge() {
	j.Message.Ack()
	j.finished = true
}

// FinishParked acknowledges a job whose letter is durably stored, or that the answer shows to need none.
func (e *Engine) FinishParked(j *Job, answer keys.Answer) {
	if answer.Settled() {
		e.finishDuplicate(j, answer)
		return
	}
	e.letters.Add(1)
	e.finish(j, observe.Parked, 0)
}

// AssignLocal starts a partition whose messages come from this process. It has to bound them
// itself, and takes no room from the feed's partitions.
func (e *Engine) AssignLocal() *Partition { return e.newPartition(true) }

// Stopped reports whether the partition has ended, or the engine is stopping.
func (p *Partition) Stopped() bool { return p.stopping.Err() != nil }

// Drained is closed once the partition has ended and holds nothing.
func (p *Partition) Drained() <-chan struct{} { return p.drained }
