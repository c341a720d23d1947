package keys

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store/driver"
)

// A roundTripper is a driver's Swap, or its Read in the same shape, for which only
// the writes' IDs count.
type roundTripper func(ctx context.Context, writes []driver.Write) ([]driver.Swapped, error)

// callTimeout bounds one driver call, so that a dead connection is given up.
const callTimeout = 10 * time.Second

// connect sets up the three ways to the driver.
func (s *Store) connect() {
	swap, read := s.watched(true, s.driver.Swap), s.watched(false, s.readDriver)
	if local, ok := s.driver.(driver.LocalDriver); ok {
		swap = s.watched(true, func(_ context.Context, writes []driver.Write) ([]driver.Swapped, error) {
			outcomes := make([]driver.Swapped, len(writes))
			for i := range writes {
				outcomes[i] = local.SwapOne(writes[i])
			}
			return outcomes, nil
		})
		s.swaps, s.renewals, s.reads = swap, swap, read
		return
	}
	s.swaps, s.renewals, s.reads = s.batched(swap, 4), s.batched(swap, 2), s.batched(read, 2)
}

// batched shares up to that many concurrent calls between all callers.
func (s *Store) batched(call roundTripper, slots int) roundTripper {
	return (&batcher{call: call, closed: s.closed, slots: make([]batch, slots)}).roundTrip
}

// watched reports each call to the observer and to the store's health.
func (s *Store) watched(writing bool, call roundTripper) roundTripper {
	return func(ctx context.Context, writes []driver.Write) ([]driver.Swapped, error) {
		if s.closed.Err() != nil {
			return nil, errClosed
		}
		start := time.Now()
		outcomes, err := call(ctx, writes)
		if s.closed.Err() != nil && err != nil {
			return nil, errClosed
		}
		if err == nil && len(outcomes) != len(writes) {
			err = fmt.Errorf("%w: the driver gave %d outcomes for %d records", driver.ErrUnusable, len(outcomes), len(writes))
		}
		trouble := troubleIn(outcomes, err)
		if writing {
			s.reportHealth(trouble)
		} else if trouble != nil || !s.writesFail.Load() { // A store that is full still reads.
			s.outages.ReportTry("store", trouble)
		}
		s.options.Observer.Observe(observe.Event{
			Kind: observe.StoreCall, Count: len(writes), Duration: time.Since(start), Failed: trouble != nil,
		})
		return outcomes, err
	}
}

// troubleIn returns a call's first error that is more than contention.
func troubleIn(outcomes []driver.Swapped, err error) error {
	for i := 0; err == nil && i < len(outcomes); i++ {
		if e := outcomes[i].Err; e != nil && !errors.Is(e, driver.ErrLocked) {
			err = e
		}
	}
	if errors.Is(err, driver.ErrLocked) {
		return nil
	}
	return err
}

func (s *Store) readDriver(ctx context.Context, writes []driver.Write) ([]driver.Swapped, error) {
	ids := make([]driver.ID, len(writes))
	for i := range writes {
		ids[i] = writes[i].ID
	}
	entries, err := s.driver.Read(ctx, ids)
	outcomes := make([]driver.Swapped, len(entries))
	for i, entry := range entries {
		outcomes[i].Entry = entry
	}
	return outcomes, err
}

// read returns what is stored under id.
func (s *Store) read(ctx context.Context, id driver.ID) (view, error) {
	outcomes, err := s.reads(ctx, []driver.Write{{ID: id}})
	if err != nil {
		return view{}, err
	}
	return viewRead(id, &outcomes[0])
}

// viewRead is what a read found.
func viewRead(id driver.ID, o *driver.Swapped) (view, error) {
	if o.Err != nil {
		return view{}, o.Err
	}
	return viewOf(id, o.Entry)
}
