package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/observe"
)

// A driverCall is a driver's Swap, or its Read in the same shape, for which only
// the writes' IDs count.
type driverCall func(ctx context.Context, writes []Write) ([]Swapped, error)

// A roundTripper performs writes and fills in one outcome for each. It keeps
// neither slice.
type roundTripper func(ctx context.Context, writes []Write, outcomes []Swapped) error

// unshared makes the call as it is, for writes that are sorted and distinct.
func (call driverCall) unshared(ctx context.Context, writes []Write, outcomes []Swapped) error {
	results, err := call(ctx, writes)
	copy(outcomes, results)
	return err
}

// callTimeout bounds one driver call, so that a dead connection is given up.
const callTimeout = 10 * time.Second

// connect sets up the three ways to the driver.
func (s *Store) connect() {
	swap, read := s.watched(s.driver.Swap), s.watched(s.readDriver)
	if s.local, _ = s.driver.(LocalDriver); s.local != nil {
		s.reads = read.unshared
		return
	}
	s.swaps = s.batched(swap, 4)
	s.renewals = s.batched(swap, 2)
	s.reads = s.batched(read, 2)
}

// batched shares up to that many concurrent calls between all callers.
func (s *Store) batched(call driverCall, slots int) roundTripper {
	return (&batcher{call: call, closed: s.closed, slots: make([]batch, slots)}).roundTrip
}

// watched reports each call to the observer and to the store's health.
func (s *Store) watched(call driverCall) driverCall {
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

// read returns what is stored under id.
func (s *Store) read(ctx context.Context, id ID) (view, error) {
	outcomes := make([]Swapped, 1)
	if err := s.reads(ctx, []Write{{ID: id}}, outcomes); err != nil {
		return view{}, err
	}
	return outcomes[0].view(id)
}

// view is what a read found.
func (o *Swapped) view(id ID) (view, error) {
	if o.Err != nil {
		return view{}, o.Err
	}
	return viewOf(id, o.Entry)
}
