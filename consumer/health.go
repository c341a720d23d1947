package consumer

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
)

// Health says whether a consumer is taking messages, and if not, why. Put a
// pointer to one in [Config.Health]. It is safe for concurrent use.
type Health struct {
	engine atomic.Pointer[engine]
}

// Err is nil while the consumer is running and its store and broker are answering.
func (h *Health) Err() error {
	e := h.engine.Load()
	switch {
	case e == nil:
		return errors.New("consumer: not running")
	case e.stopping.Err() != nil:
		return errors.New("consumer: stopping")
	}
	if err := errors.Join(e.store.Health().Err, e.outages.Err()); err != nil {
		return fmt.Errorf("consumer: paused: %w", err)
	}
	return nil
}

// StandingBy says why a healthy instance takes no messages, or is empty.
func (h *Health) StandingBy() string {
	if e := h.engine.Load(); e != nil {
		if reason := e.standBy.Load(); reason != nil {
			return *reason
		}
	}
	return ""
}

// ServeHTTP answers a readiness probe: 200, or 503 with the reason.
func (h *Health) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if err := h.Err(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	if reason := h.StandingBy(); reason != "" {
		_, _ = fmt.Fprintln(w, "ok, standing by:", reason)
		return
	}
	_, _ = fmt.Fprintln(w, "ok") // The status is the answer.
}

// follow makes h, which may be nil, report on e until the returned function is called.
func (h *Health) follow(e *engine) (stop func()) {
	if h == nil {
		return func() {}
	}
	h.engine.Store(e)
	return func() { h.engine.CompareAndSwap(e, nil) }
}
