package store

import (
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store/driver"
)

var (
	// ErrBusy matches a [BusyError].
	ErrBusy = keys.ErrBusy
	// ErrMismatch matches a [MismatchError].
	ErrMismatch = keys.ErrMismatch
	// ErrLeaseLost says that a claim could not be renewed in time, or is another's now.
	ErrLeaseLost = keys.ErrLeaseLost
	// ErrEmptyKey refuses a request with no key, which all such requests would share.
	ErrEmptyKey = keys.ErrEmptyKey
	// ErrResultTooLarge says that the work is done, and its result over [MaxResultSize].
	ErrResultTooLarge = keys.ErrResultTooLarge
	// ErrForeignData says that something else has written under a record's ID.
	ErrForeignData = keys.ErrForeignData
)

// The errors of drivers, which package [driver] documents.
var (
	ErrUnusable       = driver.ErrUnusable
	ErrNewerFormat    = driver.ErrNewerFormat
	ErrFull           = driver.ErrFull
	ErrLocked         = driver.ErrLocked
	ErrTxSpoiled      = driver.ErrTxSpoiled
	ErrTxNotShareable = driver.ErrTxNotShareable
)

// A BusyError says that another holder has the key with that ID. It is never success,
// because that holder may still fail. RetryAfter is the time left on its lease.
type BusyError = keys.BusyError

// A MismatchError says that the key with that ID was done with another payload, Age ago.
type MismatchError = keys.MismatchError

// Unmendable reports whether asking the store again can't get past err.
func Unmendable(err error) bool { return keys.Unmendable(err) }
