package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/semel-go/semel/observe"
)

// A Result is what [Do], [DoTx] and [DoInTx] return.
type Result[R any] struct {
	Value R
	// Replayed reports that Value comes from the store, not from this call's work.
	Replayed bool
	// Age is the time since the work was done, when Replayed.
	Age time.Duration
}

// Do runs work unless the call's key is done, and then returns the stored result.
// It holds the key under a lease meanwhile, and cancels work's context with
// [ErrLeaseLost] if it can't. See [WorkFrom] for what to pass downstream.
//
// If work fails or panics, the key is released, and the error or the panic comes
// back untouched. Otherwise the key is done, and the value is stored with it: a
// []byte as it is, and anything else as JSON. Do's own errors are:
//
//   - a [BusyError] while another holder has the key, which it doesn't wait for
//   - a [MismatchError] if the key was done with another payload
//   - [ErrResultTooLarge] or [ErrResultLost]: the work is done and won't run again,
//     but its value can't be replayed. The call that ran it still gets the value.
//   - the store's, during an outage
func Do[R any](ctx context.Context, backend Backend, call Call, work func(context.Context) (R, error)) (Result[R], error) {
	c := &cycle{store: backend.Core(), call: &call}
	var req Request
	if err := call.fill(&req); err != nil {
		return Result[R]{}, err
	}
	held := spareHolds.Get().(*hold)
	claim := &held.claim
	answer, err := c.store.claim(ctx, &held.transition, claim, &req)
	if err != nil {
		return Result[R]{}, err
	}
	if answer.Status != Acquired {
		held.recycle()
		return replay[R](c, &answer)
	}

	failure := errPanicked
	defer func() {
		if failure != nil {
			c.report(observe.Failed, 0)
			// A claim that can't be released lapses, and the store logs the outage.
			_ = c.store.Release(ctx, claim, failure.Error())
		}
	}()
	value, failure := attempt(leasedContext(ctx, claim), c, work)
	if failure != nil {
		return Result[R]{Value: value}, failure
	}
	result, err := commit(ctx, c, held, value)
	held.recycle()
	return result, err
}

// A hold is a claim that never reaches a caller, as that of [Do], and so can be reused.
type hold struct {
	claim      Claim
	transition transition
}

var spareHolds = sync.Pool{New: func() any { return new(hold) }}

// recycle is for a claim that has ended, or was never acquired.
func (h *hold) recycle() {
	if !h.claim.shared {
		h.claim = Claim{}
		h.transition.reset()
		spareHolds.Put(h)
	}
}

func commit[R any](ctx context.Context, c *cycle, held *hold, value R) (Result[R], error) {
	claim := &held.claim
	data, lost := encodeResult(value)
	answer, err := c.store.commit(ctx, &held.transition, claim, data)
	switch {
	case answer.Status == 0 && errors.Is(err, ErrLeaseLost):
		c.report(observe.Busy, 0)
		return Result[R]{}, fmt.Errorf("%w: %w", ErrLeaseLost, &BusyError{ID: claim.id, RetryAfter: claim.lease})
	case answer.Status == 0:
		c.report(observe.Failed, 0)
		return Result[R]{Value: value}, err
	case answer.Status == Done && answer.ResultDropped && err != nil:
		lost = err
	case answer.Status != Done || answer.ResultDropped || !bytes.Equal(answer.Result, data):
		// Another holder took over and committed first. Every caller gets that result.
		return replay[R](c, &answer)
	}
	c.report(observe.Handled, 0)
	return Result[R]{Value: value}, lost
}

// replay turns an answer other than Acquired into what the caller gets.
func replay[R any](c *cycle, answer *Answer) (Result[R], error) {
	switch answer.Status {
	case Done:
		c.report(observe.Duplicate, answer.Age)
		value, err := decodeResult[R](answer)
		return Result[R]{Value: value, Replayed: true, Age: answer.Age}, err
	case Mismatch:
		c.report(observe.Mismatch, 0)
		return Result[R]{}, &MismatchError{ID: c.call.Scope.ID(c.call.Key), Age: answer.Age}
	}
	c.report(observe.Busy, 0)
	return Result[R]{}, &BusyError{ID: c.call.Scope.ID(c.call.Key), RetryAfter: answer.Wait}
}
