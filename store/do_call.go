package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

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

// fill makes req the request for the call's key.
func (c *Call) fill(req *Request) (err error) {
	req.Scope, req.Key, req.Lease, req.Retention = c.Scope, c.Key, c.Lease, c.Retention
	if err := c.Fingerprint.Validate(); err != nil {
		return err
	}
	switch payload := c.Payload.(type) {
	case nil:
		if !c.Fingerprint.Off {
			req.Fingerprint = c.Fingerprint.Bytes(nil)
		}
	case []byte:
		req.Fingerprint = c.Fingerprint.Bytes(payload)
	case json.RawMessage:
		req.Fingerprint = c.Fingerprint.Bytes(payload)
	case Fingerprint:
		req.Fingerprint = payload
	default:
		req.Fingerprint, err = c.Fingerprint.Value(payload)
	}
	return err
}

// errPanicked stands for the error of work that never returned.
var errPanicked = errors.New("the work panicked")

// A cycle is one call on its way through a store.
type cycle struct {
	store *Store
	call  *Call
}

func (c *cycle) report(outcome observe.Outcome, age time.Duration) {
	if c.store.unobserved() {
		return
	}
	c.store.options.Observer.Observe(observe.Event{
		Kind: observe.Message, Consumer: c.call.Scope.Name, Outcome: outcome, Duration: age,
		KeyOrigin: cmp.Or(c.call.Origin.Key, observe.KeyConfigured),
	})
}

// attempt runs work before the observer's eyes, and then ends its context.
func attempt[R any](ctx *workContext, c *cycle, work func(context.Context) (R, error)) (value R, err error) {
	defer ctx.End()
	if c.store.unobserved() {
		return work(ctx)
	}
	origin := c.call.Origin
	description := observe.Attempt{Consumer: c.call.Scope.Name, System: origin.System, Destination: origin.Destination, Number: 1}
	if origin.Headers != nil {
		description.Messages = []observe.Carrier{origin.Headers}
	}
	observed, finish := c.store.options.Observer.StartAttempt(ctx, description)
	err = errPanicked
	defer func() { finish(err) }()
	return work(observed)
}
