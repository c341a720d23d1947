// Package faulty wraps a store driver so that tests can watch its swaps and break them.
package faulty

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/semel-go/semel/store"
)

// ErrDown is what calls fail with while the driver is down.
var ErrDown = errors.New("the store is down")

// A Swap is a driver's Swap method.
type Swap func(context.Context, []store.Write) ([]store.Swapped, error)

// A Hook stands in for a swap, and may call the real one.
type Hook func(ctx context.Context, writes []store.Write, next Swap) ([]store.Swapped, error)

// A Driver passes calls on until it is told otherwise. It is never a
// [store.LocalDriver], so a Store batches its calls.
type Driver struct {
	store.Driver
	// Down makes swaps and reads fail.
	Down atomic.Bool
	hook atomic.Pointer[Hook]
}

// Wrap returns a Driver over inner.
func Wrap(inner store.Driver) *Driver { return &Driver{Driver: inner} }

// OnSwap sets the hook, or with nil removes it.
func (d *Driver) OnSwap(hook Hook) { d.hook.Store(&hook) }

// Swap implements [store.Driver].
func (d *Driver) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	if d.Down.Load() {
		return nil, ErrDown
	}
	if hook := d.hook.Load(); hook != nil && *hook != nil {
		return (*hook)(ctx, writes, d.Driver.Swap)
	}
	return d.Driver.Swap(ctx, writes)
}

// Read implements [store.Driver].
func (d *Driver) Read(ctx context.Context, ids []store.ID) ([]store.Entry, error) {
	if d.Down.Load() {
		return nil, ErrDown
	}
	return d.Driver.Read(ctx, ids)
}
