package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/internal/engine"
)

// Routes maps what a selector reads to the handler for such messages.
type Routes map[string]Handler

// Others is the key in [Routes] for messages that no other key fits, or on which the selector fails.
const Others = "\x00others"

// Skip is a handler for [Routes] that acknowledges its messages, and stores nothing.
var Skip = Handler{skip: true}

// Route gives each message to the handler for its topic, header, field or type: see [Topic],
// [Header], [Field] and [EventType]. The handlers may have any mode, or be routes themselves,
// and must share one store. Messages with one ordering key run in turn whatever their routes.
//
// A message with no route is a dead letter, unless routes has [Others].
func Route(by Selector, routes Routes) Handler { return Handler{by: by, routes: maps.Clone(routes)} }

// check reports a handler that can't run, and returns those under h that run a function.
func (h *Handler) check() (leaves []Handler, err error) {
	switch {
	case h.skip:
		return nil, nil
	case h.store != nil:
		return []Handler{*h}, nil
	case h.by == nil && h.routes == nil:
		return nil, errors.New("no handler: give a store and a function to consumer.Tx, consumer.TxBatch or consumer.Lease")
	case h.by == nil || len(h.routes) == 0:
		return nil, errors.New("consumer.Route needs a selector and at least one route")
	}
	for _, name := range slices.Sorted(maps.Keys(h.routes)) {
		under, err := new(h.routes[name]).check()
		if err != nil {
			return nil, fmt.Errorf("the route %q: %w", name, err)
		}
		leaves = append(leaves, under...)
	}
	return leaves, h.by.Validate()
}

// overall returns what the handlers under h need of Run, as if they were one.
func (h *Handler) overall() (Handler, error) {
	leaves, err := h.check()
	if err == nil && len(leaves) == 0 {
		err = errors.New("no handler: every route is consumer.Skip")
	}
	if err != nil {
		return Handler{}, fmt.Errorf("consumer: %w", err)
	}
	all := Handler{store: leaves[0].store, verify: func(ctx context.Context) (err error) {
		for i := 0; i < len(leaves) && err == nil; i++ {
			err = leaves[i].verify(ctx)
		}
		return err
	}}
	for _, leaf := range leaves {
		if all.defaultBatch = max(all.defaultBatch, leaf.defaultBatch); leaf.store != all.store {
			return Handler{}, errors.New("consumer: the routes use different stores: give them all the same one, as it holds their keys")
		}
	}
	return all, nil
}

// A router is a Handler that has been started on an engine. A nil one skips its messages.
type router struct {
	mode   engine.Mode
	by     Selector
	routes map[string]*router
}

func (h *Handler) start(e *engine.Engine, batch int) *router {
	switch {
	case h.skip:
		return nil
	case h.store != nil:
		return &router{mode: h.mode(e, cmp.Or(batch, h.defaultBatch))}
	}
	r := &router{by: h.by, routes: map[string]*router{}}
	for name, handler := range h.routes {
		r.routes[name] = handler.start(e, batch)
	}
	return r
}

// modeFor returns the mode that handles m, or nil to skip it.
func (r *router) modeFor(m *Message) (engine.Mode, error) {
	for r != nil && r.mode == nil {
		name, err := r.by.Select(m)
		next, found := r.routes[name]
		if !found || err != nil {
			next, found = r.routes[Others]
		}
		switch {
		case !found && err != nil:
			return nil, fmt.Errorf("no route: %w; add consumer.Others to the routes", err)
		case !found:
			return nil, fmt.Errorf("no route for %.200q: add one, or consumer.Others", name)
		}
		r = next
	}
	if r == nil {
		return nil, nil
	}
	return r.mode, nil
}

// Topic selects the Kafka topic or the NATS subject.
func Topic(m *Message) (string, error) { return m.Topic, nil }

// EventType selects a CloudEvent's type, whether it is sent in binary or in structured mode.
func EventType(m *Message) (string, error) {
	for _, h := range m.Headers {
		if spells(h.Name, "ce-type") && h.Value != "" {
			return h.Value, nil
		}
	}
	if _, _, isEvent := canon.CloudEvent(m.Body); isEvent {
		if eventType, err := canon.Lookup(m.Body, "type"); err == nil {
			return eventType, nil
		}
	}
	return "", errors.New("the message is no CloudEvent, or has no type")
}
