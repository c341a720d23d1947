// Package routertest runs Watermill routers for tests.
package routertest

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
)

// Patience is how long a test waits for an event.
const Patience = time.Minute

// Run starts a router that setUp has given its handlers, and closes it when the test ends.
func Run(t *testing.T, setUp func(*message.Router)) *message.Router {
	t.Helper()
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)
	setUp(router)

	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(context.Background()) }()
	select {
	case <-router.Running():
	case err := <-stopped:
		require.FailNow(t, "the router didn't start", "%v", err)
	}
	t.Cleanup(func() {
		require.NoError(t, router.Close())
		require.NoError(t, <-stopped)
	})
	return router
}

// Results is a middleware that passes on what the handlers inside it return.
type Results chan error

// NewResults has room for more results than a test makes.
func NewResults() Results { return make(Results, 1<<12) }

// Middleware implements [message.HandlerMiddleware].
func (r Results) Middleware(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		output, err := next(msg)
		r <- err
		return output, err
	}
}

// Successes waits until that many deliveries have ended without an error.
func (r Results) Successes(t *testing.T, count int) {
	t.Helper()
	for count > 0 {
		if Next(t, r) == nil {
			count--
		}
	}
}

// Next waits for an event.
func Next[T any](t *testing.T, events <-chan T) (event T) {
	t.Helper()
	select {
	case event = <-events:
	case <-time.After(Patience):
		require.FailNow(t, "the event never came")
	}
	return event
}
