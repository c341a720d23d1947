package engine

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store/driver"
)

// A Message is what the engine needs of a delivery. One goroutine uses it at a time.
type Message interface {
	// String returns its position, for logs.
	fmt.Stringer
	// Request asks for its key.
	Request() keys.Request
	// Describe returns its stream and its headers, for the observer.
	Describe() (stream string, headers observe.Carrier)
	// LetterID returns the ID that its dead letter has.
	LetterID() string
	// StoreLetter makes it a dead letter. An error that is marked permanent stops the engine.
	StoreLetter(ctx context.Context, letter Letter) error
	// Ack tells the broker that it is finished.
	Ack()
}

// A Job is a message on its way through the engine. Whoever has taken it from its lane
// may use it; at other times it is guarded by the engine's mutex.
type Job struct {
	Message Message
	Mode    Mode
	// Guard is set if its failure closes its lane.
	Guard  Guard
	Size   int
	Origin observe.KeyOrigin
	// Letter is set once the message is to become a dead letter.
	Letter *Letter
	// Unconfirmed is a transaction's failure that has yet to be blamed on the message.
	Unconfirmed *attempt.Failure
	Tx          TxHints
	// After and Gone, if set, count jobs that the engine holds. This one doesn't start until
	// After is zero, and takes one off Gone when it leaves.
	After, Gone *atomic.Int64

	partition *Partition
	lane      *lane
	arrival   uint64
	arrived   time.Time
	// setback is a copy of attempts and lastErr that the mutex guards at all times.
	setback  Setback
	lastErr  error
	finished bool
	// inside is set from the gate to the end of an attempt, and paid until that has used its
	// token. probe lets it through the gate during an outage.
	inside, paid, probe bool
	// failedAt is the number of its last failure. failuresBefore and disprovedBefore are the
	// outage rule's counts at the start of its latest run.
	failedAt, failuresBefore, disprovedBefore uint64
	// onItsOwn is set once it has failed again after a success.
	onItsOwn, failedAsProbe bool
	// lease is the attempt under way, from its claim until that has ended. endFailed marks one
	// whose commit or release has to be sent again.
	lease     *attempt.Lease
	endFailed bool
	// wait is the time to let pass before the next try.
	wait time.Duration
	// attempts counts the failures that were the message's own.
	attempts int
	// delays counts the tries in a row that something else held up, and delayedSince is when they began.
	delays       int
	delayedSince time.Time
	excuses      attempt.Excuses
}

// TxHints are what transactions have found out about a job.
type TxHints struct {
	// Claim marks a job that may have killed a process, and so needs a lease around its transaction.
	Claim bool
	// Fresh marks a job that a read has shown not to be a duplicate.
	Fresh bool
	// Solo marks a job that must have a transaction to itself.
	Solo bool
	// InTurn marks a job whose handler must not run beside another in its transaction.
	InTurn bool
	// Slow marks a job whose handler outlasted the time for which the server lets a transaction idle.
	Slow bool
	// Conflicts counts the deadlocks and the like that it met by itself.
	Conflicts int
}

// Stopping ends when the job may no longer start, as its partition has ended.
func (j *Job) Stopping() context.Context { return j.partition.stopping }

// Stopped reports whether Stopping has ended.
func (j *Job) Stopped() bool { return j.partition.stopping.Err() != nil }

func (j *Job) waitsForAnother() bool { return j.After != nil && j.After.Load() > 0 }

// droppable reports whether the engine can simply forget the job.
func (j *Job) droppable() bool { return j.lease == nil && j.Stopped() }

// SameLane reports whether the two jobs have to run in turn.
func (j *Job) SameLane(other *Job) bool { return j.lane == other.lane }

// SamePartition reports whether the two jobs stop together.
func (j *Job) SamePartition(other *Job) bool { return j.partition == other.partition }

// A Try is what a handler is told about one run for a job.
type Try struct {
	Message   Message
	ID        driver.ID
	Fence     uint64
	Attempt   int
	Reclaimed bool
}

// Try describes the run for which the job's key was acquired. A first attempt is
// reclaimed if any run started before it, as nothing else would tell the handler.
func (j *Job) Try(id driver.ID, answer *keys.Answer) Try {
	return Try{Message: j.Message, ID: id, Attempt: j.attempts + 1, Reclaimed: answer.Reclaimed || answer.Started && j.attempts == 0}
}
