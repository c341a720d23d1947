package keys

import (
	"github.com/semel-go/semel/store/driver"

	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/pause"
)

// persistence is how long a commit or a release keeps trying after its context has ended.
const persistence = 5 * time.Second

// Claim asks for a key. After an error the caller holds nothing.
func (s *Store) Claim(ctx context.Context, req Request) (Answer, error) {
	if ctx.Err() != nil {
		return Answer{}, context.Cause(ctx)
	}
	t, err := s.startClaim(&req)
	if err != nil {
		return Answer{}, err
	}
	apply(ctx, s.swaps, t)
	if t.err != nil && ctx.Err() == nil && !Unmendable(t.err) && !errors.Is(t.err, driver.ErrLocked) {
		// A pooled connection may have died while idle. If the write did land, this finds it.
		apply(ctx, s.swaps, t)
	}
	if t.err != nil && ctx.Err() != nil {
		t.err = context.Cause(ctx)
	}
	return s.finishClaim(t)
}

func (s *Store) startClaim(req *Request) (*transition, error) {
	t, err := s.newTransition(req, claimRule)
	if err == nil {
		s.unconfirmed.resume(t.claim)
	}
	return t, err
}

func (s *Store) finishClaim(t *transition) (Answer, error) {
	c := t.claim
	switch {
	case t.err != nil:
		s.unconfirmed.add(c)
		if errors.Is(t.err, driver.ErrLocked) {
			return Answer{Status: Busy, Wait: lockedWait}, nil
		}
		return Answer{}, fmt.Errorf("store: claim: %w", t.err)
	case !t.wrote:
		return t.answer, nil
	}
	c.fence, c.history, c.revision, c.renewed = t.seen.fence, t.seen.history, t.seen.revision, t.sent
	s.renewer.add(c)
	return Answer{Status: Acquired, Claim: c, Reclaimed: c.Reclaimed(), Started: c.started}, nil
}

// Extend renews the claim now.
func (s *Store) Extend(ctx context.Context, c *Claim) error {
	return s.extend(ctx, c, extendRule)
}

// MarkAlone renews the claim and notes that its work now runs with no other in the
// process. If the process then dies, the next holder knows what to blame.
func (s *Store) MarkAlone(ctx context.Context, c *Claim) error {
	return s.extend(ctx, c, aloneRule)
}

func (s *Store) extend(ctx context.Context, c *Claim, rule rule) error {
	t := c.change(rule, nil)
	apply(ctx, s.renewals, t)
	if c.extended(t) {
		return ErrLeaseLost
	}
	if t.err != nil {
		return fmt.Errorf("store: extend: %w", t.err)
	}
	return nil
}

// Commit records the key as done. The answer holds the result that stands.
func (s *Store) Commit(ctx context.Context, c *Claim, result []byte) (Answer, error) {
	t := c.end(commitRule, result)
	apply(ctx, s.swaps, t)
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

// CommitAndClaim is Commit that asks for the next key in the same round trip. The answer
// for that holds whatever the error; if its Status is zero, ask again with Claim.
func (s *Store) CommitAndClaim(ctx context.Context, c *Claim, result []byte, next Request) (committed, claimed Answer, err error) {
	commit := c.end(commitRule, result)
	if claim, err := s.startClaim(&next); err != nil || claim.claim.id == c.id {
		apply(ctx, s.swaps, commit)
	} else {
		apply(ctx, s.swaps, commit, claim)
		claimed, _ = s.finishClaim(claim) // The caller's own Claim meets the error again.
	}
	committed, err = s.finishCommit(ctx, commit)
	return committed, claimed, err
}

// Release gives the key up. If that is in other hands it changes nothing, and [Claim.Err] says so.
func (s *Store) Release(ctx context.Context, c *Claim, reason string) error {
	return s.release(ctx, c, releaseRule, reason)
}

// ReleaseAsDeadLetter releases the key, and notes that the request's Delivery has become a dead
// letter. That delivery is answered with [DeadLettered] from then on; others may run.
func (s *Store) ReleaseAsDeadLetter(ctx context.Context, c *Claim, reason string) error {
	return s.release(ctx, c, deadLetterRule, reason)
}

func (s *Store) release(ctx context.Context, c *Claim, rule rule, reason string) error {
	t := c.end(rule, []byte(reason))
	apply(ctx, s.swaps, t)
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
	defer s.renewer.remove(t.claim)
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
		apply(patient, s.swaps, t)
	}
	return t.err
}
