package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/internal/redact"
)

// patience is how long a server gets for a small request before a page says that it is out of reach.
const patience = 8 * time.Second

// A reply is one JSON object a line. Each replaces the one before it, so that a page can show
// long work as it goes. The last has "final", or "failure".
type reply struct {
	w       http.ResponseWriter
	started bool
}

type line struct {
	Value   any    `json:"value,omitempty"`
	Final   bool   `json:"final,omitempty"`
	Failure string `json:"failure,omitempty"`
}

func (r *reply) write(status int, l line) {
	control := http.NewResponseController(r.w)
	if !r.started {
		r.started = true
		r.w.Header().Set("Content-Type", "application/x-ndjson")
		r.w.Header().Set("X-Accel-Buffering", "no")
		r.w.WriteHeader(status)
	}
	// A reader that has gone ends the request's context. A writer that can't flush sends all at the end.
	_ = control.SetWriteDeadline(time.Now().Add(time.Minute))
	_ = json.NewEncoder(r.w).Encode(l)
	_ = control.Flush()
}

func (r *reply) progress(value any) { r.write(http.StatusOK, line{Value: value}) }

// A refusal is the request's fault. Any other error is the store's or the broker's.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return r.text }

func badRequest(format string, args ...any) error {
	return refusal{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

// An endpoint returns the final value. It may return a partial one with an error.
type endpoint func(*reply, *http.Request) (any, error)

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := &reply{w: w}
	value, err := e(out, r)
	if err == nil {
		out.write(http.StatusOK, line{Value: value, Final: true})
		return
	}
	status := http.StatusBadGateway
	if refused, ok := errors.AsType[refusal](err); ok {
		status = refused.status
	}
	out.write(status, line{Value: value, Failure: redact.Text(err.Error())})
}

// pass makes an endpoint wait its turn to read through the dead letters.
func (c *console) pass(e endpoint) endpoint {
	return func(out *reply, r *http.Request) (any, error) {
		select {
		case c.passes <- struct{}{}:
			defer func() { <-c.passes }()
			return e(out, r)
		case <-r.Context().Done():
			return nil, r.Context().Err()
		}
	}
}

// A consumerEndpoint is about the consumer that the query names.
type consumerEndpoint func(out *reply, r *http.Request, name string) (any, error)

func (c *console) shows(name string) bool {
	return len(c.Consumers) == 0 || slices.Contains(c.Consumers, name)
}

func (c *console) ofConsumer(e consumerEndpoint) endpoint {
	return func(out *reply, r *http.Request) (any, error) {
		name := r.URL.Query().Get("consumer")
		if name == "" || !c.shows(name) {
			return nil, refusal{http.StatusNotFound, fmt.Sprintf("this console shows no consumer named %q", name)}
		}
		return e(out, r, name)
	}
}

// promptBroker gives up on a broker that doesn't answer, where a consumer would wait for it.
type promptBroker struct{ Broker }

func (b promptBroker) DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return b.Broker.DeadLetters(ctx, name)
}

func (b promptBroker) MessageAt(ctx context.Context, position consumer.Position) (*consumer.Message, error) {
	reader, ok := b.Broker.(ops.MessageReader)
	if !ok {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return reader.MessageAt(ctx, position)
}
