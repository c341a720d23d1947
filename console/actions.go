package console

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/ops"
)

// action is an endpoint that changes something, and so is logged, or off.
func (c *console) action(name string, e consumerEndpoint) endpoint {
	return c.ofConsumer(func(out *reply, r *http.Request, consumer string) (any, error) {
		if c.ReadOnly {
			return nil, refusal{http.StatusForbidden, "this console is read-only"}
		}
		outcome, err := e(out, r, consumer)
		attributes := []any{"action", name, "consumer", consumer}
		if letters, ok := outcome.(outcomeView); ok {
			attributes = append(attributes, "letters", letters.Done)
		}
		if err != nil {
			attributes = append(attributes, "error", err)
		}
		c.Logger.InfoContext(r.Context(), "semel: an operator used the console", attributes...)
		return outcome, err
	})
}

func decode(out *reply, r *http.Request, request any) error {
	const largest = 1 << 20
	decoder := json.NewDecoder(http.MaxBytesReader(out.w, r.Body, largest))
	decoder.DisallowUnknownFields() // A misspelt condition must not widen a selection.
	if err := decoder.Decode(request); err != nil {
		return badRequest("the request can't be read: %v", err)
	}
	return nil
}

func (c *console) pause(out *reply, r *http.Request, name string) (any, error) {
	var request struct {
		Reason string `json:"reason"`
	}
	if err := decode(out, r, &request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	return nil, c.system.Pause(ctx, name, request.Reason)
}

func (c *console) resume(out *reply, r *http.Request, name string) (any, error) {
	var request struct {
		SpendAttempts bool `json:"spend_attempts"`
	}
	if err := decode(out, r, &request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	return nil, c.system.Resume(ctx, name, request.SpendAttempts)
}

// A lettersRequest names letters by their IDs, or by a filter. Count and Newest are then those of the
// listing that the operator confirmed, so that letters which have arrived since are left alone.
type lettersRequest struct {
	IDs []string `json:"ids"`
	filter
	Count  int       `json:"count"`
	Newest time.Time `json:"newest"`
	Rate   float64   `json:"rate"`
	NewKey string    `json:"new_key"`
}

func (q *lettersRequest) action() (ops.Action, error) {
	action := ops.Action{Selection: q.selection(), Limit: q.Count, Rate: q.Rate, NewKey: q.NewKey}
	if action.IDs = q.IDs; len(q.IDs) == 0 {
		action.Before = q.Newest.Add(time.Nanosecond)
	}
	switch {
	case q.Count < 1 || len(q.IDs) == 0 && q.Newest.IsZero():
		return action, badRequest("say which letters: give their count, and their IDs or the time of the newest")
	case q.Rate < 0:
		return action, badRequest("the rate can't be negative")
	case q.NewKey != "" && len(q.IDs) != 1:
		return action, badRequest("a new key is for one letter")
	}
	return action, nil
}

type outcomeView struct {
	Done       int `json:"done"`
	Mismatches int `json:"mismatches"`
	Lanes      int `json:"lanes"`
	Missing    int `json:"missing"`
}

// onLetters stops when the page goes away, which both verbs can bear.
func (c *console) onLetters(verb func(context.Context, string, ops.Action) (ops.Outcome, error)) consumerEndpoint {
	return func(out *reply, r *http.Request, name string) (any, error) {
		var request lettersRequest
		if err := decode(out, r, &request); err != nil {
			return nil, err
		}
		action, err := request.action()
		if err != nil {
			return nil, err
		}
		var view outcomeView
		action.Progress = func(letters []*consumer.Letter) error {
			view.Done += len(letters)
			out.progress(view)
			return nil
		}
		outcome, err := verb(r.Context(), name, action)
		view.Mismatches, view.Lanes = outcome.Mismatches, outcome.Lanes
		if shortfall, ok := errors.AsType[*ops.Shortfall](err); ok {
			view.Missing, err = len(shortfall.Missing), nil
		}
		return view, err
	}
}
