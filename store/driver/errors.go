package driver

import "errors"

var (
	// ErrUnusable marks a failure that no retry can mend, such as refused
	// credentials or a dropped table.
	ErrUnusable = errors.New("store: unusable")
	// ErrNewerFormat says that a later release wrote the record or the schema.
	ErrNewerFormat = errors.New("store: written by a newer release of semel; upgrade this program")
	// ErrFull says that the store has no room for a write. It counts as an outage.
	ErrFull = errors.New("store: full")
	// ErrLocked says that an open transaction holds a record. Users see it as busy.
	ErrLocked = errors.New("store: the record is locked by an open transaction")
	// ErrTxSpoiled says that a handler left its transaction unfit to commit.
	ErrTxSpoiled = errors.New("store: the handler spoiled its transaction")
	// ErrTxNotShareable says that a handler changed a setting of a shared transaction.
	// The handler runs again in one of its own, and spends no attempt.
	ErrTxNotShareable = errors.New("store: the handler needs a transaction of its own")
)
