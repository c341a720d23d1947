package store

import (
	"errors"
	"fmt"
	"time"
)

var (
	// ErrBusy matches a [BusyError].
	ErrBusy = errors.New("store: another holder is working on the key")
	// ErrMismatch matches a [MismatchError].
	ErrMismatch = errors.New("store: the key was used with another payload")
	// ErrLeaseLost says that a claim could not be renewed in time, or that
	// another holder has the key now.
	ErrLeaseLost = errors.New("store: lease lost")
	// ErrEmptyKey refuses a request with no key, which all such requests would share.
	ErrEmptyKey = errors.New("store: the key is empty")
	// ErrResultTooLarge says that the work is done, and that its result was over
	// [MaxResultSize] and is not stored.
	ErrResultTooLarge = errors.New("store: the work is done, but its result is too large to keep")
	// ErrForeignData says that something else has written under a record's ID.
	ErrForeignData = errors.New("store: the stored data is not a semel record")
	// ErrNewerFormat says that a later release wrote the record or the schema.
	ErrNewerFormat = errors.New("store: written by a newer release of semel; upgrade this program")
	// ErrUnusable marks a failure that no retry can mend, such as refused
	// credentials or a dropped table.
	ErrUnusable = errors.New("store: unusable")
	// ErrFull says that the store has no room for a write. It counts as an outage.
	ErrFull = errors.New("store: full")
	// ErrLocked is a driver's report that an open transaction holds a record.
	// Callers of a Store see it as busy.
	ErrLocked = errors.New("store: the record is locked by an open transaction")
	// ErrTxSpoiled says that a handler left its transaction unfit to commit.
	ErrTxSpoiled = errors.New("store: the handler spoiled its transaction")
	// ErrTxNotShareable is a driver's report that a handler changed a setting of a shared
	// transaction. The handler runs again in one of its own, and spends no attempt.
	ErrTxNotShareable = errors.New("store: the handler needs a transaction of its own")
)

// A BusyError says that another holder has the key. It is never success, because
// that holder may still fail.
type BusyError struct {
	ID ID
	// RetryAfter is the time left on the other's lease. It may finish sooner.
	RetryAfter time.Duration
}

func (e *BusyError) Error() string {
	return fmt.Sprintf("%v (record %v): ask again within %v", ErrBusy, e.ID, e.RetryAfter.Round(time.Millisecond))
}

// Unwrap returns [ErrBusy].
func (e *BusyError) Unwrap() error { return ErrBusy }

// A MismatchError says that the key is done, with another payload.
type MismatchError struct {
	ID ID
	// Age is the time since the key was done.
	Age time.Duration
}

func (e *MismatchError) Error() string {
	return fmt.Sprintf("%v %v ago (record %v)", ErrMismatch, e.Age.Round(time.Millisecond), e.ID)
}

// Unwrap returns [ErrMismatch].
func (e *MismatchError) Unwrap() error { return ErrMismatch }

func errTooLarge(result []byte) error {
	return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrResultTooLarge, len(result), MaxResultSize)
}

// Unmendable reports whether asking the store again can't get past err.
func Unmendable(err error) bool {
	return errors.Is(err, ErrUnusable) || errors.Is(err, ErrForeignData) ||
		errors.Is(err, ErrNewerFormat) || errors.Is(err, ErrEmptyKey)
}
