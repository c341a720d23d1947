package park

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/store"
)

// A record is the state in the store, with this instance's latest copy of it.
type record struct {
	note notes.Note
	// latest is never changed, only replaced. changed is signalled when that happens.
	latest  atomic.Pointer[state]
	changed chan struct{}

	// turn allows one call at a time, so that no copy replaces a newer one. It guards data.
	turn *semaphore.Weighted
	data []byte

	mu sync.Mutex
	// next gathers the changes that will share a write.
	next *sharedWrite
}

type sharedWrite struct {
	changes []func(*state)
	// Guarded by the record's turn.
	done bool
	err  error
}

func newRecord(s *store.Store, consumer string) *record {
	r := &record{
		note:    notes.Note{Store: s, Consumer: consumer, Kind: "lanes", Keep: store.Forever},
		changed: make(chan struct{}, 1), turn: semaphore.NewWeighted(1),
	}
	r.latest.Store(&state{})
	return r
}

// load reads the state as it is after the call began.
func (r *record) load(ctx context.Context) (*state, error) {
	if err := r.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.turn.Release(1)
	data, err := r.note.Read(ctx)
	if err == nil && !bytes.Equal(data, r.data) {
		var s *state
		if s, err = decodeState(data); err == nil {
			r.keep(s, data)
		}
	}
	return r.latest.Load(), err
}

// update applies change with a compare-and-swap. It may call change several times, and from
// another goroutine. The last call is the one that counts.
func (r *record) update(ctx context.Context, change func(*state)) error {
	r.mu.Lock()
	if r.next == nil {
		r.next = &sharedWrite{}
	}
	w := r.next
	w.changes = append(w.changes, change)
	r.mu.Unlock()

	// Leaving early would let change run after the return. Each turn ends with its own context.
	_ = r.turn.Acquire(context.WithoutCancel(ctx), 1)
	defer r.turn.Release(1)
	if !w.done {
		r.mu.Lock()
		r.next = nil
		r.mu.Unlock()
		w.done, w.err = true, r.write(ctx, w.changes)
	}
	return w.err
}

func (r *record) write(ctx context.Context, changes []func(*state)) error {
	var (
		s          *state
		data       []byte
		unreadable error
	)
	err := r.note.Update(ctx, func(old []byte) []byte {
		if s, unreadable = decodeState(old); unreadable != nil {
			return old
		}
		for _, change := range changes {
			change(s)
		}
		data = s.encode()
		return data
	})
	if err != nil {
		return err
	}
	if unreadable == nil {
		r.keep(s, data)
	}
	return unreadable
}

func (r *record) keep(s *state, data []byte) {
	r.data = data
	r.latest.Store(s)
	signal(r.changed)
}

// signal wakes the one that receives from c, which has room for one value.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// CountClosed reads how many of a consumer's lanes are closed, or are being released.
func CountClosed(ctx context.Context, s *store.Store, consumer string) (int, error) {
	lanes, err := newRecord(s, consumer).load(ctx)
	if err != nil {
		return 0, err
	}
	return len(lanes.Lanes), nil
}
