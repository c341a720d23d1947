package attempt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/retry"
)

// A Failure is an error, with what is needed to tell whose fault it is.
type Failure struct {
	Err error
	// Started and Ended bound the work that failed. They are zero if none did.
	Started, Ended time.Time
	// Transient and Contended are the transaction driver's view of the error.
	Transient, Contended bool
}

// Excuses counts the failures of one message that were put down to a store which
// was answering. Such excuses wear out, or they would shield a bad message for ever.
type Excuses struct{ earlierOutage, transient int }

const (
	// sameTime is how close a store's failure must be to the work's, to explain it for certain.
	sameTime = 2 * time.Second

	maxEarlierOutages = 3
	maxTransient      = 10
)

// Blame is the one rule for whose fault a failure is: Stopped, Contention, Outage, or else Failed.
func Blame(ctx context.Context, s *keys.Store, f *Failure, used *Excuses) Kind {
	switch {
	case ctx.Err() != nil, errors.Is(f.Err, ErrNotStarted):
		return Stopped
	case IsBlamed(f.Err):
		return Failed
	case f.Contended || LostRace(f.Err):
		return Contention
	case f.Started.IsZero():
		return Outage
	}
	// The work may well share the store's database, and an error earlier in its run
	// can have left it hanging.
	if last := s.Health().LastFailure; !last.Before(f.Started) && !retry.IsPermanent(f.Err) && !retry.IsSnooze(f.Err) {
		if used.transient = 0; f.Ended.Sub(last) <= sameTime {
			return Outage
		}
		if used.earlierOutage++; used.earlierOutage <= maxEarlierOutages {
			return Outage
		}
	}
	if used.transient++; f.Transient && used.transient < maxTransient {
		return Outage
	}
	used.transient = 0
	return Failed
}

// Blamed marks an error that Blame has found to be the work's own, so that it finds so again.
func Blamed(err error) error { return blamedError{err} }

// IsBlamed reports whether err came from Blamed.
func IsBlamed(err error) bool {
	_, blamed := errors.AsType[blamedError](err)
	return blamed
}

type blamedError struct{ error }

func (e blamedError) Unwrap() error { return e.error }

// LostRace recognizes a deadlock or a serialization failure in any SQL database that the work uses.
func LostRace(err error) bool {
	if tx, ok := errors.AsType[*txError](err); ok && tx.Contended {
		return true
	}
	state, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err)
	return ok && (state.SQLState() == "40001" || state.SQLState() == "40P01")
}

// ErrorText returns the first 4 KiB of an error's text.
func ErrorText(err error) string {
	text := fmt.Sprint(err) // Unlike err.Error, this survives a nil pointer in the interface.
	return text[:min(len(text), 4096)]
}
