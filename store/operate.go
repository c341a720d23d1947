package store

import (
	"context"
	"iter"

	"github.com/semel-go/semel/internal/keys"
)

// A Record is what the store knows of a key: its ID, Scope, State, Age and Fence, and how
// many claims on it were Abandoned and deliveries became DeadLetters. A claimed one has
// its Holder and LeaseLeft, a released one its Reason, and a done one its Result. Search
// and Records set Due for one that awaits purging.
type Record = keys.Record

// State is where a key stands.
type State = keys.State

// The states of a key.
const (
	StateMissing  = keys.StateMissing
	StateClaimed  = keys.StateClaimed
	StateDone     = keys.StateDone
	StateReleased = keys.StateReleased
)

// Find returns the record with that ID. Its State is [StateMissing] if there is none, or
// if the data there is not semel's.
func (s *Store) Find(ctx context.Context, id ID) (Record, error) { return s.keys().Find(ctx, id) }

// Search returns the records that the named consumer has for key, under every topic and tenant.
func (s *Store) Search(ctx context.Context, name, key string) ([]Record, error) {
	return s.keys().Search(ctx, name, key)
}

// Records yields every record in the store, of all consumers, in no order.
func (s *Store) Records(ctx context.Context) iter.Seq2[Record, error] { return s.keys().Records(ctx) }

// Forget makes the key unknown, so that it may run again. It returns a
// [BusyError] while the key is held, and leaves data that is not semel's alone.
func (s *Store) Forget(ctx context.Context, id ID) error { return s.keys().Forget(ctx, id) }

// Mark records keys as done without running anything, for work that was done
// elsewhere. Each answer is [Acquired] if this call recorded the key, and
// otherwise says why not. After an error, calling it again is safe.
func (s *Store) Mark(ctx context.Context, reqs ...Request) ([]Answer, error) {
	return s.keys().Mark(ctx, reqs...)
}

// Purge deletes the records whose retention has passed, in short batches until
// none is left, and returns how many. It never takes a live claim. A store
// purges by itself unless [Options.PurgeEvery] says otherwise.
func (s *Store) Purge(ctx context.Context) (int, error) { return s.keys().Purge(ctx) }
