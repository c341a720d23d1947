// Package attempt makes one try at a key, under a lease or in a transaction, and says
// whose fault a failure is. The engine, store.Do and store.DoTx, and through those the
// Watermill middleware, differ only in how they react to its [Outcome].
package attempt

import (
	"errors"

	"github.com/semel-go/semel/internal/keys"
)

// Kind is what came of an attempt.
type Kind uint8

// The kinds of [Outcome]. After any but the first three, the key is as it was.
const (
	// Done is work that ran and was committed.
	Done Kind = iota + 1
	// Duplicate is a key that was done already, or a delivery that is a dead letter already.
	Duplicate
	// Mismatch is a key that was done with another payload.
	Mismatch
	// Busy is a key that another holder has, or has taken over.
	Busy
	// Failed is the work's own failure.
	Failed
	// Contention is a deadlock or a serialization failure.
	Contention
	// Outage is a failure of the store, or of work that may have failed with it.
	Outage
	// Stopped is work that the caller cancelled, or never started.
	Stopped
)

// An Outcome is the result of one attempt.
type Outcome struct {
	Kind Kind
	// Answer is the store's last word on the key, if it had one.
	Answer keys.Answer
	// Failure has the work's error or the store's. When Done, that is about the result alone.
	Failure
}

// ErrNotStarted is what work returns when it finds that it may not run after all.
var ErrNotStarted = errors.New(keys.NotStarted)

// Refused is the outcome of any answer but Acquired.
func Refused(answer keys.Answer) Outcome {
	switch {
	case answer.Settled():
		return Outcome{Kind: Duplicate, Answer: answer}
	case answer.Status == keys.Mismatch:
		return Outcome{Kind: Mismatch, Answer: answer}
	}
	return Outcome{Kind: Busy, Answer: answer}
}

// StoreFailed is the outcome of an error from the store itself.
func StoreFailed(err error) Outcome {
	if errors.Is(err, keys.ErrBusy) || errors.Is(err, keys.ErrLeaseLost) {
		return Outcome{Kind: Busy, Failure: Failure{Err: err}}
	}
	return Outcome{Kind: Outage, Failure: Failure{Err: err}}
}
