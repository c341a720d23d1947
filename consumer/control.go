package consumer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/store"
)

// Pause stops every instance of the named consumer from starting handlers, within a few
// seconds and until [Resume], also after a restart. Running handlers finish, and the
// instances keep their partitions. The reason is optional.
func Pause(ctx context.Context, s store.Backend, name, reason string) error {
	if len(reason) > maxPauseReason {
		return fmt.Errorf("consumer: the reason for a pause has %d bytes: use at most %d", len(reason), maxPauseReason)
	}
	return updateControl(ctx, s, name, func(c *control) { c.Paused = cmp.Or(reason, "no reason was given") })
}

// Resume ends a [Pause].
func Resume(ctx context.Context, s store.Backend, name string) error {
	return updateControl(ctx, s, name, func(c *control) { c.Paused = "" })
}

// Paused returns the reason for which the named consumer is paused, or "" if it isn't.
func Paused(ctx context.Context, s store.Backend, name string) (reason string, err error) {
	c, err := readControl(ctx, s.Core(), name)
	return c.Paused, err
}

// SpendAttempts is for a consumer that takes bad messages for an outage, as nothing else has
// arrived. The messages that its running instances hold now then spend their attempts, and
// become dead letters if they keep failing.
func SpendAttempts(ctx context.Context, s store.Backend, name string) error {
	return updateControl(ctx, s, name, func(c *control) { c.Spend++ })
}

const (
	maxPauseReason = 1024
	controlEvery   = 2 * time.Second
)

// control is what operators have asked of a consumer. It is stored as JSON.
type control struct {
	Paused string `json:"paused,omitempty"`
	// Spend counts the calls of SpendAttempts.
	Spend int `json:"spend,omitempty"`
}

func controlNote(s *store.Store, name string) notes.Note {
	return notes.Note{Store: s, Consumer: name, Kind: "control", Keep: store.Forever}
}

func readControl(ctx context.Context, s *store.Store, name string) (c control, err error) {
	data, err := controlNote(s, name).Read(ctx)
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, &c)
	}
	if err != nil {
		return c, fmt.Errorf("consumer: read whether %q is paused: %w", name, err)
	}
	return c, nil
}

func updateControl(ctx context.Context, s store.Backend, name string, change func(*control)) error {
	if strings.TrimSpace(name) == "" {
		return errors.New("consumer: the consumer's name is empty")
	}
	return controlNote(s.Core(), name).Update(ctx, func(old []byte) []byte {
		var c control
		_ = json.Unmarshal(old, &c) // What can't be read is replaced.
		change(&c)
		data, _ := json.Marshal(c) // A string and a number always fit.
		return data
	})
}

// obey applies what operators ask, beginning with first, until the engine stops.
func obey(e *engine.Engine, first control) {
	for last := first; backoff.Sleep(e.Stopping, controlEvery); {
		next, err := readControl(e.Stopping, (*store.Store)(e.Store), e.Name)
		if err != nil {
			continue // The store reports its own outage.
		}
		if next.Paused != last.Paused {
			setPause(e, next.Paused)
		}
		if next.Spend != last.Spend {
			e.Logger.Warn("semel: the failing messages now spend their attempts, as an operator has asked")
			e.SpendAttempts()
		}
		last = next
	}
}

func setPause(e *engine.Engine, reason string) {
	if e.Pause(reason); reason == "" {
		e.Logger.Info("semel: resumed")
	} else {
		e.Logger.Warn("semel: paused by an operator, until `semel resume`", "reason", reason)
	}
}
