package consumer

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/store"
)

// A crash rolls a transaction's keys back, so nothing would count how often a message has
// killed the process. Each instance therefore holds a claim on a numbered record while it
// runs. One that finds such a claim lapsed knows that an instance died, and claims the keys
// of whatever may have been running before it starts their transactions.

// markRunning claims the first number that no live instance has. crashed reports that its
// last holder never called stopped.
func markRunning(ctx context.Context, s *store.Store, cfg *Config) (crashed bool, stopped func(), err error) {
	req := store.Request{Scope: store.Scope{Name: cfg.Name, Topic: notes.Topic("running")}, Lease: cfg.Lease, Retention: 24 * time.Hour}
	for number := 0; ; number++ {
		req.Key = strconv.Itoa(number)
		answer, err := s.Claim(ctx, req)
		if err != nil {
			return false, nil, fmt.Errorf("consumer: note that it is running: %w", err)
		}
		if answer.Status != store.Acquired {
			continue
		}
		return answer.Reclaimed, func() {
			// If this fails, the next instance is merely careful.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			if s.Release(ctx, answer.Claim, "stopped") == nil && answer.Reclaimed {
				_ = s.Forget(ctx, answer.Claim.ID())
			}
		}, nil
	}
}

// mayHaveCrashed reports whether a message may have been running when an instance died: it is
// among the first to run here, or the broker has brought it back soon after.
func (p *partition) mayHaveCrashed(m *Message) bool {
	in := p.intake
	if in.crashedBefore.IsZero() {
		return false
	}
	redelivered := m.Position.Offset <= p.highestOffset
	p.highestOffset = max(p.highestOffset, m.Position.Offset)
	return in.engine.Handled() < int64(in.cfg.MaxInFlight) || redelivered && time.Since(in.crashedBefore)/3 < in.cfg.Lease
}
