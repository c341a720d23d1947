package console

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/internal/redact"
	"github.com/semel-go/semel/internal/status"
)

func (c *console) setup(*reply, *http.Request) (any, error) {
	return struct {
		Store     bool     `json:"store"`
		Broker    bool     `json:"broker"`
		Outboxes  bool     `json:"outboxes"`
		ReadOnly  bool     `json:"read_only"`
		Consumers []string `json:"consumers"`
	}{c.Store != nil, c.Broker != nil, len(c.Outboxes) > 0, c.ReadOnly, append([]string{}, c.Consumers...)}, nil
}

func (c *console) consumers(_ *reply, r *http.Request) (_ any, err error) {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	names := c.Consumers
	if len(names) == 0 {
		if names, err = c.system.Consumers(ctx); err != nil {
			return nil, err
		}
	}
	activities, err := c.system.Activities(ctx, names...)
	if err != nil {
		return nil, err
	}
	for i := range activities {
		maskActivity(&activities[i])
	}
	return activities, nil
}

func maskActivity(a *ops.Activity) {
	mask := func(m *status.Message) {
		if m != nil {
			m.Error = redact.Text(m.Error)
		}
	}
	a.Why = redact.Text(a.Why)
	mask(a.Oldest)
	for i := range a.Failing {
		mask(&a.Failing[i])
	}
	for i := range a.Instances {
		instance := &a.Instances[i]
		instance.Why, instance.Oldest, instance.Failing = redact.Text(instance.Why), nil, nil
	}
}

type outboxView struct {
	Name          string  `json:"name"`
	Backlog       int     `json:"backlog"`
	OldestSeconds float64 `json:"oldest_seconds"`
	Refused       int     `json:"refused"`
	Relay         string  `json:"relay"`
}

func (c *console) outboxes(_ *reply, r *http.Request) (any, error) {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	views := []outboxView{}
	for _, table := range c.Outboxes {
		s, err := table.Status(ctx)
		if err != nil {
			return nil, err
		}
		views = append(views, outboxView{table.Name(), s.Backlog, s.Oldest.Seconds(), s.Refused, s.Relay})
	}
	return views, nil
}

// count returns how many letters wait. That is null for a consumer that keeps none on this broker.
func (c *console) count(_ *reply, r *http.Request, name string) (any, error) {
	var view struct {
		Letters *int `json:"letters"`
		Bytes   int  `json:"bytes"`
	}
	counts, bytes, err := c.system.CountLetters(r.Context(), name)
	if ops.Failed(err) && !errors.Is(err, letter.ErrNotSetUp) {
		return nil, err
	} else if counts == nil {
		return view, nil
	}
	view.Letters, view.Bytes = new(0), bytes
	for _, count := range counts {
		*view.Letters += count
	}
	return view, nil
}

func (c *console) explain(_ *reply, r *http.Request) (any, error) {
	term := r.URL.Query().Get("q")
	if term == "" {
		return nil, badRequest("give a key, an ID or a position to look up")
	}
	if c.Store != nil { // The search itself may take long, so learn first whether the store answers.
		if _, err := c.consumers(nil, r); err != nil {
			return nil, err
		}
	}
	found, err := c.system.Explain(r.Context(), term, c.Consumers...)
	found = slices.DeleteFunc(found, func(e ops.Explanation) bool { return e.Consumer != "" && !c.shows(e.Consumer) })
	for i := range found {
		e := &found[i]
		if e.Error = redact.Text(e.Error); e.Mismatch != nil {
			e.Mismatch.Excerpt = redact.Text(e.Mismatch.Excerpt)
		}
	}
	if !ops.Failed(err) {
		err = nil
	}
	return append([]ops.Explanation{}, found...), err
}
