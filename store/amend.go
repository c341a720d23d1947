package store

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// forgottenKeep is how long a forgotten key's fence is kept: longer than any
// clock that might start the next one is behind.
const forgottenKeep = 24 * time.Hour

// Forget makes the key unknown, so that it may run again. It returns a
// [BusyError] while the key is held, and leaves data that is not semel's alone.
func (s *Store) Forget(ctx context.Context, id ID) error {
	v, err := s.read(ctx, id)
	if err != nil {
		return fmt.Errorf("store: forget: %w", err)
	}
	t := &transition{claim: &Claim{id: id, retention: forgottenKeep}, rule: forgetRule, seen: v}
	s.apply(ctx, s.swaps, t)
	switch {
	case errors.Is(t.err, ErrLocked):
		return &BusyError{ID: id, RetryAfter: lockedWait}
	case t.err != nil:
		return fmt.Errorf("store: forget: %w", t.err)
	case t.seen.live():
		return &BusyError{ID: id, RetryAfter: t.seen.lease - t.seen.age}
	}
	return nil
}

// Mark records keys as done without running anything, for work that was done
// elsewhere. Each answer is [Acquired] if this call recorded the key, and
// otherwise says why not. After an error, calling it again is safe.
func (s *Store) Mark(ctx context.Context, reqs ...Request) ([]Answer, error) {
	set, err := s.marks(reqs)
	if err != nil {
		return nil, err
	}
	defer set.recycle()
	s.apply(ctx, s.swaps, set.keys...)
	answers := make([]Answer, len(reqs))
	for i, t := range set.keys {
		if answers[i], err = t.marked(); errors.Is(err, ErrLocked) {
			answers[i] = Answer{Status: Busy, Wait: lockedWait}
		} else if err != nil {
			return nil, fmt.Errorf("store: mark: %w", err)
		}
	}
	return answers, nil
}

// marked is the outcome of a transition under markRule.
func (t *transition) marked() (Answer, error) {
	if t.wrote {
		return Answer{Status: Acquired, Reclaimed: t.seen.abandoned > 0}, nil
	}
	return t.answer, t.err
}

// Rewrite replaces the result under the request's key by what change makes of it.
func (s *Store) Rewrite(ctx context.Context, req Request, change func(old []byte) []byte) error {
	t := &transition{claim: new(Claim), rule: func(t *transition) bool {
		t.writing = record{state: StateDone, scope: t.claim.scope, detail: change(t.seen.detail)}
		return true
	}}
	if err := s.prepare(t.claim, &req); err != nil {
		return err
	}
	s.apply(ctx, s.swaps, t)
	return t.err
}
