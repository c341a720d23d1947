package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/pause"
)

// persistence is how long a commit or a release keeps trying after its context has ended.
const persistence = 5 * time.Second

// Claim asks for a key. If the answer is [Acquired], the caller holds the key
// until it calls Commit or Release. After an error it holds nothing.
func (s *Store) Claim(ctx context.Context, req Request) (Answer, error) {
	t := newTransition()
	defer t.recycle()
	return s.claim(ctx, t, new(Claim), &req)
}

func (s *Store) claim(ctx context.Context, t *transition, c *Claim, req *Request) (Answer, error) {
	if ctx.Err() != nil {
		return Answer{}, context.Cause(ctx)
	}
	if err := s.startClaim(t, c, req); err != nil {
		return Answer{}, err
	}
	s.apply(ctx, s.swaps, t)
	if t.err != nil && ctx.Err() == nil && !Unmendable(t.err) && !errors.Is(t.err, ErrLocked) {
		// A pooled connection may have died while idle. If the write did land, this finds it.
		s.apply(ctx, s.swaps, t)
	}
	if t.err != nil && ctx.Err() != nil {
		t.err = context.Cause(ctx)
	}
	return s.finishClaim(t)
}

func (s *Store) startClaim(t *transition, c *Claim, req *Request) error {
	t.claim, t.rule = c, claimRule
	if err := s.prepare(t.claim, req); err != nil {
		return err
	}
	s.doubts.resume(t.claim)
	return nil
}

func (s *Store) finishClaim(t *transition) (Answer, error) {
	c := t.claim
	switch {
	case t.err != nil:
		s.doubts.add(c)
		if errors.Is(t.err, ErrLocked) {
			return Answer{Status: Busy, Wait: lockedWait}, nil
		}
		return Answer{}, fmt.Errorf("store: claim: %w", t.err)
	case !t.wrote:
		return t.answer, nil
	}
	c.fence, c.history, c.revision, c.renewed = t.seen.fence, t.seen.history, t.seen.revision, t.sent
	s.keeper.add(c)
	return Answer{Status: Acquired, Claim: c, Reclaimed: c.Reclaimed()}, nil
}

// Extend renews the claim now, which the store otherwise does by itself. It
// returns [ErrLeaseLost] if the key is no longer the caller's.
func (s *Store) Extend(ctx context.Context, c *Claim) error {
	return s.extend(ctx, c, extendRule)
}

// Isolate renews the claim and notes that its work now runs with no other in the
// process. If the process then dies, the next holder knows what to blame.
func (s *Store) Isolate(ctx context.Context, c *Claim) error {
	return s.extend(ctx, c, isolateRule)
}

func (s *Store) extend(ctx context.Context, c *Claim, rule rule) error {
	t := c.start(new(transition), rule, nil)
	s.apply(ctx, s.renewals, t)
	if c.extended(t) {
		return ErrLeaseLost
	}
	if t.err != nil {
		return fmt.Errorf("store: extend: %w", t.err)
	}
	return nil
}

// Commit records the key as done, with an optional result, and ends the claim.
// It rides out an outage for as long as ctx lives and a few seconds more, so it
// works with a context that has already ended.
//
// The answer holds the result that stands, which is another's if that holder
// committed first. The error is [ErrLeaseLost] if another holder is still at work,
// and [ErrResultTooLarge] if the key is done without its result.
func (s *Store) Commit(ctx context.Context, c *Claim, result []byte) (Answer, error) {
	t := newTransition()
	defer t.recycle()
	return s.commit(ctx, t, c, result)
}

func (s *Store) commit(ctx context.Context, t *transition, c *Claim, result []byte) (Answer, error) {
	s.apply(ctx, s.swaps, c.end(t, commitRule, result))
	return s.finishCommit(ctx, t)
}

func (s *Store) finishCommit(ctx context.Context, t *transition) (Answer, error) {
	c := t.claim
	switch err := s.persist(ctx, t); {
	case err != nil:
		return Answer{}, fmt.Errorf("store: commit: %w", err)
	case t.seen.state != StateDone:
		c.lose()
		return Answer{}, fmt.Errorf("%w: another holder has record %v", ErrLeaseLost, c.id)
	case len(t.detail) > MaxResultSize:
		return t.seen.refusal(c), errTooLarge(t.detail)
	case t.wrote:
		return Answer{Status: Done, Result: t.detail}, nil
	}
	return t.seen.refusal(c), nil
}

// Advance commits one claim and asks for the next key in the same round trip.
// The error is Commit's. The answer is for next, whatever the error; if its
// Status is zero, ask again with Claim.
func (s *Store) Advance(ctx context.Context, done *Claim, next Request) (Answer, error) {
	commit, claim := done.end(newTransition(), commitRule, nil), newTransition()
	defer commit.recycle()
	defer claim.recycle()

	var answer Answer
	if err := s.startClaim(claim, new(Claim), &next); err != nil || claim.claim.id == done.id {
		s.apply(ctx, s.swaps, commit)
	} else {
		s.apply(ctx, s.swaps, commit, claim)
		answer, _ = s.finishClaim(claim) // The caller's own Claim meets the error again.
	}
	_, err := s.finishCommit(ctx, commit)
	return answer, err
}

// Release gives the key up, so that the next claim acquires it. The start of
// reason is kept for operators. If the key is in other hands Release changes
// nothing, and [Claim.Err] says so. It treats its context as Commit does.
func (s *Store) Release(ctx context.Context, c *Claim, reason string) error {
	return s.release(ctx, c, releaseRule, reason)
}

// Bury releases the key, and notes that the request's Delivery has become a dead
// letter. That delivery is answered with [Buried] from then on; others may run.
func (s *Store) Bury(ctx context.Context, c *Claim, reason string) error {
	return s.release(ctx, c, buryRule, reason)
}

func (s *Store) release(ctx context.Context, c *Claim, rule rule, reason string) error {
	t := c.end(newTransition(), rule, []byte(reason))
	defer t.recycle()
	s.apply(ctx, s.swaps, t)
	if err := s.persist(ctx, t); err != nil {
		return fmt.Errorf("store: release: %w", err)
	}
	if ownRelease := t.seen.state == StateReleased && t.seen.fence == c.fence; !ownRelease {
		c.lose()
	}
	return nil
}

// persist repeats a claim's last transition until it gets through, and then stops
// renewing the claim.
func (s *Store) persist(ctx context.Context, t *transition) error {
	defer s.keeper.remove(t.claim)
	if t.err == nil {
		return nil
	}
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		pause.For(patient, persistence)
		cancel()
	})()
	for tries := 1; t.err != nil && !Unmendable(t.err) && pause.For(patient, pause.After(tries)); tries++ {
		s.apply(patient, s.swaps, t)
	}
	return t.err
}
