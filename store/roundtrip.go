package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/observe"
)

// A roundTripper performs writes, which may be in any order, and returns one
// outcome for each. For a read, only the writes' IDs count.
type roundTripper func(ctx context.Context, writes []Write) ([]Swapped, error)

// callTimeout bounds one driver call, so that a dead connection is given up.
const callTimeout = 10 * time.Second

// connect sets up the three ways to the driver.
func (s *Store) connect() {
	swap, read := s.watched(s.driver.Swap), s.watched(s.readDriver)
	if s.local, _ = s.driver.(LocalDriver); s.local != nil {
		s.reads = read
		return
	}
	s.swaps = s.batched(swap, 4)
	s.renewals = s.batched(swap, 2)
	s.reads = s.batched(read, 2)
}

// batched shares up to that many concurrent calls between all callers.
func (s *Store) batched(call roundTripper, slots int) roundTripper {
	b := &batcher{free: slots, call: func(writes []Write) ([]Swapped, error) {
		ctx, cancel := context.WithTimeout(s.closed, callTimeout)
		defer cancel()
		return call(ctx, writes)
	}}
	return b.roundTrip
}

// watched reports each call to the observer and to the store's health.
func (s *Store) watched(call roundTripper) roundTripper {
	return func(ctx context.Context, writes []Write) ([]Swapped, error) {
		if s.closed.Err() != nil {
			return nil, errClosed
		}
		start := time.Now()
		outcomes, err := call(ctx, writes)
		if s.closed.Err() != nil && err != nil {
			return nil, errClosed
		}
		if err == nil && len(outcomes) != len(writes) {
			err = fmt.Errorf("%w: the driver gave %d outcomes for %d records", ErrUnusable, len(outcomes), len(writes))
		}
		trouble := troubleIn(outcomes, err)
		s.reportHealth(trouble)
		s.options.Observer.Observe(observe.Event{
			Kind: observe.StoreCall, Count: len(writes), Duration: time.Since(start), Failed: trouble != nil,
		})
		return outcomes, err
	}
}

// swapLocally makes no round trip, so there is none to tell the observer of.
func (s *Store) swapLocally(write *Write) Swapped {
	if s.closed.Err() != nil {
		return Swapped{Err: errClosed}
	}
	outcome := s.local.SwapOne(*write)
	s.reportHealth(outcome.Err)
	return outcome
}

// troubleIn returns a call's first error that is more than contention.
func troubleIn(outcomes []Swapped, err error) error {
	for i := 0; err == nil && i < len(outcomes); i++ {
		if e := outcomes[i].Err; e != nil && !errors.Is(e, ErrLocked) {
			err = e
		}
	}
	if errors.Is(err, ErrLocked) {
		return nil
	}
	return err
}

func (s *Store) readDriver(ctx context.Context, writes []Write) ([]Swapped, error) {
	ids := make([]ID, len(writes))
	for i := range writes {
		ids[i] = writes[i].ID
	}
	entries, err := s.driver.Read(ctx, ids)
	outcomes := make([]Swapped, len(entries))
	for i, entry := range entries {
		outcomes[i].Entry = entry
	}
	return outcomes, err
}

// read returns what is stored under each ID.
func (s *Store) read(ctx context.Context, ids ...ID) ([]view, error) {
	writes := make([]Write, len(ids))
	for i, id := range ids {
		writes[i].ID = id
	}
	outcomes, err := s.reads(ctx, writes)
	if err != nil {
		return nil, err
	}
	views := make([]view, len(ids))
	for i, outcome := range outcomes {
		if outcome.Err != nil {
			return nil, outcome.Err
		}
		if views[i], err = viewOf(ids[i], outcome.Entry); err != nil {
			return nil, err
		}
	}
	return views, nil
}
