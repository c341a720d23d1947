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
	intake atomic.Pointer[intake]
}

// Err is nil while the consumer is running and its store, its broker and what its
// handler needs are answering. A consumer that an operator has paused stays ready, so that it can be deployed.
func (h *Health) Err() error {
	in := h.intake.Load()
	switch {
	case in == nil:
		return errors.New("consumer: not running")
	case in.engine.Stopping.Err() != nil:
		return errors.New("consumer: stopping")
	}
	if err := errors.Join(in.engine.Store.Health().Err, in.engine.Outages.Err()); err != nil {
		return fmt.Errorf("consumer: paused: %w", err)
	}
	return nil
}

// StandingBy says why a healthy instance takes no messages, or is empty.
func (h *Health) StandingBy() string {
	if in := h.intake.Load(); in != nil {
		if reason := in.standBy.Load(); reason != nil {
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
	if in := h.intake.Load(); in != nil && in.engine.PausedFor() != "" {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = fmt.Fprintln(w, "ok, paused:", in.engine.PausedFor())
		return
	}
	if reason := h.StandingBy(); reason != "" {
		_, _ = fmt.Fprintln(w, "ok, standing by:", reason)
		return
	}
	_, _ = fmt.Fprintln(w, "ok") // The status is the answer.
}

// follow makes h, which may be nil, report on in until the returned function is called.
func (h *Health) follow(in *intake) (stop func()) {
	if h == nil {
		return func() {}
	}
	h.intake.Store(in)
	return func() { h.intake.CompareAndSwap(in, nil) }
}
