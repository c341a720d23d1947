package keys

import (
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/store/driver"
)

// Package store documents these for users.
var (
	ErrBusy           = errors.New("store: another holder is working on the key")
	ErrMismatch       = errors.New("store: the key was used with another payload")
	ErrLeaseLost      = errors.New("store: lease lost")
	ErrEmptyKey       = errors.New("store: the key is empty")
	ErrResultTooLarge = errors.New("store: the work is done, but its result is too large to keep")
	ErrForeignData    = errors.New("store: the stored data is not a semel record")
)

// A BusyError says that another holder has the key. It is never success, because
// that holder may still fail.
type BusyError struct {
	ID driver.ID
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
	ID driver.ID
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
	return errors.Is(err, driver.ErrUnusable) || errors.Is(err, ErrForeignData) ||
		errors.Is(err, driver.ErrNewerFormat) || errors.Is(err, ErrEmptyKey)
}
