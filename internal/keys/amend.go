package keys

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/store/driver"
)

// forgottenKeep is how long a forgotten key's fence is kept: longer than any
// clock that might start the next one is behind.
const forgottenKeep = 24 * time.Hour

// Forget makes the key unknown, unless it is held.
func (s *Store) Forget(ctx context.Context, id driver.ID) error {
	v, err := s.read(ctx, id)
	if err != nil {
		return fmt.Errorf("store: forget: %w", err)
	}
	t := &transition{claim: &Claim{id: id, retention: forgottenKeep}, rule: forgetRule, seen: v}
	apply(ctx, s.swaps, t)
	switch {
	case errors.Is(t.err, driver.ErrLocked):
		return &BusyError{ID: id, RetryAfter: lockedWait}
	case t.err != nil:
		return fmt.Errorf("store: forget: %w", t.err)
	case t.seen.live():
		return &BusyError{ID: id, RetryAfter: t.seen.lease - t.seen.age}
	}
	return nil
}

// Mark records keys as done without a claim.
func (s *Store) Mark(ctx context.Context, reqs ...Request) ([]Answer, error) {
	marks, err := s.marks(reqs)
	if err != nil {
		return nil, err
	}
	apply(ctx, s.swaps, marks...)
	answers := make([]Answer, len(reqs))
	for i, t := range marks {
		if answers[i], err = t.outcome(); errors.Is(err, driver.ErrLocked) {
			answers[i] = Answer{Status: Busy, Wait: lockedWait}
		} else if err != nil {
			return nil, fmt.Errorf("store: mark: %w", err)
		}
	}
	return answers, nil
}

// NoteParked notes that each request's Delivery has become a dead letter without running.
// It passes over a key that is done, or that somebody holds.
func (s *Store) NoteParked(ctx context.Context, reqs ...Request) error {
	notes, err := s.marks(reqs)
	if err != nil {
		return err
	}
	for _, t := range notes {
		t.rule = parkRule
	}
	apply(ctx, s.swaps, notes...)
	for _, t := range notes {
		if t.err != nil && !errors.Is(t.err, driver.ErrLocked) {
			return fmt.Errorf("store: note a parked message: %w", t.err)
		}
	}
	return nil
}

// Rewrite replaces the result under the request's key by what change makes of it.
func (s *Store) Rewrite(ctx context.Context, req Request, change func(old []byte) []byte) error {
	t := s.newTransition(&req, func(t *transition) bool {
		t.writing = record{state: StateDone, scope: t.claim.scope, detail: change(t.seen.detail)}
		return true
	})
	apply(ctx, s.swaps, t)
	return t.err
}
