package store

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/observe"
)

// A Call names one piece of work for [Do], [DoTx] or [DoInTx].
type Call struct {
	// Scope is the service, the route and, where clients choose their own keys,
	// the tenant. Without one, a client that guesses a key gets another's result.
	Scope Scope
	// Key is any bytes, of any length but zero.
	Key string
	// Payload tells a reused key from a duplicate. It is the request's bytes, a Go
	// value that JSON can hold, or a ready [Fingerprint].
	Payload     any
	Fingerprint Fingerprinting
	// Lease and Retention are as in a [Request], and default to the store's.
	Lease, Retention time.Duration
	// Origin is optional, and only for the store's Observer.
	Origin Origin
}

// An Origin says where a [Call] came from. Its fields are those of
// [observe.Attempt] and [observe.Event].
type Origin struct {
	System, Destination string
	// Headers continue the sender's trace. An http.Header will do.
	Headers observe.Carrier
	// Key defaults to [observe.KeyConfigured].
	Key observe.KeyOrigin
}

// fingerprint returns that of the call's payload.
func (c *Call) fingerprint() (Fingerprint, error) {
	if err := c.Fingerprint.Validate(); err != nil {
		return Fingerprint{}, err
	}
	switch payload := c.Payload.(type) {
	case nil:
		return c.Fingerprint.Bytes(nil), nil
	case []byte:
		return c.Fingerprint.Bytes(payload), nil
	case json.RawMessage:
		return c.Fingerprint.Bytes(payload), nil
	case Fingerprint:
		return payload, nil
	}
	return c.Fingerprint.Value(c.Payload)
}

// Work is what running work can pass downstream, so that the far side can refuse
// a repeat.
type Work struct {
	// ID stands for the key in its scope, and is the same on every attempt.
	ID ID
	// Fence rises with each new holder of the key. It is zero in a transaction.
	Fence uint64
	// Reclaimed reports that an earlier holder of a lease started the work, and then
	// failed, died or was cut off. The work may already have happened.
	Reclaimed bool
}

type workKey struct{}

// WorkFrom describes the work that [Do], [DoTx] or [DoInTx] is running under ctx.
func WorkFrom(ctx context.Context) (Work, bool) {
	w, ok := ctx.Value(workKey{}).(Work)
	return w, ok
}

// A cycle is one call on its way through a store.
type cycle struct {
	store *keys.Store
	call  *Call
}

func newCycle(s *Store, call *Call) (cycle, Request, error) {
	fingerprint, err := call.fingerprint()
	req := Request{Scope: call.Scope, Key: call.Key, Fingerprint: fingerprint, Lease: call.Lease, Retention: call.Retention}
	return cycle{s.keys(), call}, req, err
}

func (c cycle) id() ID { return c.call.Scope.ID(c.call.Key) }

func (c cycle) report(outcome observe.Outcome, age time.Duration) {
	c.store.Options().Observer.Observe(observe.Event{
		Kind: observe.Message, Consumer: c.call.Scope.Name, Outcome: outcome, Duration: age,
		KeyOrigin: cmp.Or(c.call.Origin.Key, observe.KeyConfigured),
	})
}

// run tells the observer of the work, and runs it.
func run[R any](ctx context.Context, c cycle, w Work, work func(context.Context) (R, error)) (value R, err error) {
	origin := c.call.Origin
	description := observe.Attempt{Consumer: c.call.Scope.Name, System: origin.System, Destination: origin.Destination, Number: 1}
	if origin.Headers != nil {
		description.Messages = []observe.Carrier{origin.Headers}
	}
	ctx, finish := c.store.Options().Observer.StartAttempt(context.WithValue(ctx, workKey{}, w), description)
	err = attempt.ErrPanicked
	defer func() { finish(err) }()
	return work(ctx)
}
