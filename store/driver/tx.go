package driver

import (
	"context"
	"time"
)

// A TxDriver is a driver whose swaps can be part of a transaction. T is the
// transaction as handlers use it, such as pgx.Tx.
type TxDriver[T any] interface {
	// Begin starts a transaction. The first call on it is always Swap, so the
	// driver may send both together. The context bounds only this call. The
	// server ends the transaction if its client is silent for idleLimit.
	Begin(ctx context.Context, idleLimit time.Duration) (DriverTx[T], error)

	// Join starts a savepoint in the caller's open transaction. Commit releases
	// the savepoint and Rollback returns to it; the transaction stays open.
	Join(ctx context.Context, tx T) (DriverTx[T], error)

	// MaxOpen is how many transactions may be open at once: at least one, and
	// otherwise fewer than the pool has connections.
	MaxOpen() int

	// Transient reports whether err, which may come from a handler, is the
	// database's trouble: a deadlock, a serialization failure, a lost connection,
	// a server that is starting, stopping or out of resources.
	Transient(err error) bool
}

// A ContendedDriver is a [TxDriver] that can tell rivals from an outage.
type ContendedDriver interface {
	// Contended reports whether err, for which Transient holds, is a deadlock, a
	// serialization failure or another lost race between transactions.
	Contended(err error) bool
}

// A DriverTx is one open transaction, used by one goroutine at a time.
type DriverTx[T any] interface {
	// Swap is [Driver.Swap] inside the transaction. It waits a bounded time for
	// a rival's row, and then fails with [ErrLocked], as a whole or for one write.
	Swap(ctx context.Context, writes []Write) ([]Swapped, error)

	// Handle returns the transaction for handlers. They can't commit through it.
	Handle() T

	// Intact runs after each handler that returned nil. It fails with
	// [ErrTxSpoiled] if the handler aborted the transaction, ended it or left rows
	// open, so that nothing more runs on the connection.
	Intact(ctx context.Context) error

	// Commit returns nil only if this very transaction, with its swaps, is durable.
	// It ends the transaction either way. An error for which Transient holds
	// leaves the outcome unknown; after any other, nothing was committed.
	Commit(ctx context.Context) error

	// Rollback ends the transaction and frees its connection, whatever state the
	// handler left it in. After Commit it does nothing.
	Rollback(ctx context.Context)
}

// A SharedTx is a DriverTx whose work can change it for all later work, as a role or
// a search path does on PostgreSQL.
type SharedTx interface {
	// Share says, before any work, that several pieces of work will run. From then on
	// Intact fails with [ErrTxNotShareable] after one that changed the transaction.
	Share()
}

// A PipelinedTx is a DriverTx in which work that makes a single statement can run
// concurrently and share round trips, with the effect of running in turn.
type PipelinedTx[T any] interface {
	// Pipelinable reports whether a pipelined handle would have served for all that
	// was done through Handle since the last call.
	Pipelinable() bool

	// Pipelined returns a handle for one piece of work, which calls done when it ends.
	// Until all such work has ended, the transaction has no other use. If the work
	// goes beyond its one statement, that fails, and so does Intact.
	Pipelined() (tx T, done func())
}
