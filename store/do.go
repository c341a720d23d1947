package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/attempt"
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
	c, req, err := newCycle(backend.Core(), &call)
	if err != nil {
		return Result[R]{}, err
	}
	var (
		value         R
		data          []byte
		failure, lost error
	)
	defer func() {
		if failure != nil {
			c.report(observe.Failed, 0)
		}
	}()
	out := attempt.TryLease(ctx, c.store, req, new(attempt.Excuses), func(ctx context.Context, answer *Answer) ([]byte, error) {
		failure = attempt.ErrPanicked
		claim := answer.Claim
		if value, failure = run(ctx, c, Work{claim.ID(), claim.Fence(), answer.Reclaimed || answer.Started}, work); failure == nil {
			data, lost = encodeResult(value)
		}
		return data, failure
	})

	switch answer := &out.Answer; {
	case failure != nil:
		return Result[R]{Value: value}, failure
	case errors.Is(out.Err, ErrLeaseLost):
		c.report(observe.Busy, 0)
		return Result[R]{}, fmt.Errorf("%w: %w", ErrLeaseLost, &BusyError{ID: c.id(), RetryAfter: cmp.Or(call.Lease, c.store.Options().Lease)})
	case out.Kind == attempt.Outage:
		failure = out.Err
		return Result[R]{Value: value}, out.Err
	case answer.Status == Done && answer.ResultDropped && out.Err != nil:
		lost = out.Err
	case out.Kind != attempt.Done || answer.Status != Done || answer.ResultDropped || !bytes.Equal(answer.Result, data):
		// Where another holder took over and committed first, every caller gets that result.
		return replay[R](c, answer)
	}
	c.report(observe.Handled, 0)
	return Result[R]{Value: value}, lost
}

// replay turns an answer other than Acquired into what the caller gets.
func replay[R any](c cycle, answer *Answer) (Result[R], error) {
	switch answer.Status {
	case Done:
		c.report(observe.Duplicate, answer.Age)
		value, err := decodeResult[R](answer)
		return Result[R]{Value: value, Replayed: true, Age: answer.Age}, err
	case Mismatch:
		c.report(observe.Mismatch, 0)
		return Result[R]{}, &MismatchError{ID: c.id(), Age: answer.Age}
	}
	c.report(observe.Busy, 0)
	return Result[R]{}, &BusyError{ID: c.id(), RetryAfter: answer.Wait}
}
