package retry

import (
	"errors"
	"fmt"
	"time"
)

// Permanent marks err as a failure that no further attempt can mend, so the
// message becomes a dead letter at once. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// IsPermanent reports whether err, or an error that it wraps, came from [Permanent].
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanentError](err)
	return ok
}

// Outage marks err as the failure of something that every message needs, such as a 503 from
// a payment gateway. The consumer pauses and probes until a message succeeds, and no message
// spends an attempt meanwhile. It returns nil for nil.
func Outage(err error) error {
	if err == nil {
		return nil
	}
	return outageError{err}
}

// IsOutage reports whether err, or an error that it wraps, came from [Outage].
func IsOutage(err error) bool {
	_, ok := errors.AsType[outageError](err)
	return ok
}

// After makes the wait that follows err exactly d, for example what a
// Retry-After header asked for. The attempt still counts. It returns nil for nil.
func After(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &waitError{cause: err, wait: max(d, 0)}
}

// Snooze returns an error that has the message tried again after d, and spends
// no attempt. The messages behind it in its lane wait too.
func Snooze(d time.Duration) error { return &waitError{wait: max(d, 0)} }

// Wait returns the wait that err asks for through [After] or [Snooze]. Of
// several, the outermost counts.
func Wait(err error) (time.Duration, bool) {
	if e, ok := errors.AsType[*waitError](err); ok {
		return e.wait, true
	}
	return 0, false
}

// IsSnooze reports whether the wait that err asks for came from [Snooze].
func IsSnooze(err error) bool {
	e, ok := errors.AsType[*waitError](err)
	return ok && e.cause == nil
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

type outageError struct{ error }

func (e outageError) Unwrap() error { return e.error }

// A waitError without a cause is a snooze.
type waitError struct {
	cause error
	wait  time.Duration
}

func (e *waitError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("retry: snoozed for %v", e.wait)
	}
	return e.cause.Error()
}

func (e *waitError) Unwrap() error { return e.cause }
