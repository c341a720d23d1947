package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/store/driver"
)

// persistence is how long a commit or a release keeps trying after its context has ended.
const persistence = 5 * time.Second

// A Change is a claim, a commit or a release in three steps, so that many can share a
// round trip: start it, give it to [Store.Send], and finish it with the method of its kind.
type Change = transition

// StartClaim starts a claim for a key. See [Change.Claimed].
func (s *Store) StartClaim(req *Request) *Change {
	t := s.newTransition(req, claimRule)
	s.unconfirmed.resume(t.claim)
	return t
}

// StartCommit makes a finished claim the commit of its key. See [Change.Committed].
func (t *Change) StartCommit(result []byte) { t.claim.end(t, commitRule, result) }

// StartRelease makes a finished claim the release of its key. See [Change.Released].
func (t *Change) StartRelease(reason string) { t.claim.end(t, releaseRule, []byte(reason)) }

// Send makes the changes. It tries twice, since a pooled connection may have died while
// idle. If a write did land, the second try finds it.
func (s *Store) Send(ctx context.Context, changes ...*Change) {
	apply(ctx, s.swaps, changes...)
	if ctx.Err() == nil && slices.ContainsFunc(changes, (*Change).Failed) {
		apply(ctx, s.swaps, slices.DeleteFunc(slices.Clone(changes), func(t *Change) bool {
			return t.err == nil || Unmendable(t.err) || errors.Is(t.err, driver.ErrLocked)
		})...)
	}
}

// Failed reports whether Send met an error. Finishing a commit or a release then waits for the store.
func (t *Change) Failed() bool { return t.err != nil }

// Claimed finishes a claim. After an error the caller holds nothing.
func (t *Change) Claimed(ctx context.Context) (Answer, error) {
	c := t.claim
	switch {
	case t.err != nil:
		c.store.unconfirmed.add(c)
		if ctx.Err() == nil && errors.Is(t.err, driver.ErrLocked) {
			return Answer{Status: Busy, Wait: lockedWait}, nil
		}
		return Answer{}, fmt.Errorf("store: claim: %w", cmp.Or(context.Cause(ctx), t.err))
	case !t.wrote:
		return t.seen.refusal(c), nil
	}
	c.fence, c.history, c.revision, c.renewed = t.seen.fence, t.seen.history, t.seen.revision, t.sent
	c.store.renewer.add(c)
	return Answer{Status: Acquired, Claim: c, Reclaimed: c.Reclaimed(), Started: c.started}, nil
}

// Committed finishes a commit. The answer holds the result that stands.
func (t *Change) Committed(ctx context.Context) (Answer, error) {
	c := t.claim
	switch err := t.persist(ctx); {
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

// Released finishes a release. If the key was in other hands, [Claim.Err] says so.
func (t *Change) Released(ctx context.Context) error {
	if err := t.persist(ctx); err != nil {
		return fmt.Errorf("store: release: %w", err)
	}
	if ownRelease := t.seen.state == StateReleased && t.seen.fence == t.claim.fence; !ownRelease {
		t.claim.lose()
	}
	return nil
}

// persist repeats a claim's last change until it gets through, and then stops renewing the claim.
func (t *Change) persist(ctx context.Context) error {
	s := t.claim.store
	defer s.renewer.remove(t.claim)
	if t.err == nil {
		return nil
	}
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		backoff.Sleep(patient, persistence)
		cancel()
	})()
	for tries := 1; t.err != nil && !Unmendable(t.err) && backoff.Sleep(patient, backoff.After(tries)); tries++ {
		apply(patient, s.swaps, t)
	}
	return t.err
}

// Claim asks for a key.
func (s *Store) Claim(ctx context.Context, req Request) (Answer, error) {
	if ctx.Err() != nil {
		return Answer{}, context.Cause(ctx)
	}
	t := s.StartClaim(&req)
	s.Send(ctx, t)
	return t.Claimed(ctx)
}

// Commit records the key as done.
func (s *Store) Commit(ctx context.Context, c *Claim, result []byte) (Answer, error) {
	return s.end(ctx, c, commitRule, result).Committed(ctx)
}

// Release gives the key up.
func (s *Store) Release(ctx context.Context, c *Claim, reason string) error {
	return s.end(ctx, c, releaseRule, []byte(reason)).Released(ctx)
}

// ReleaseAsDeadLetter releases the key, and notes that the request's Delivery has become a
// dead letter. That delivery is answered with [DeadLettered] from then on; others may run.
func (s *Store) ReleaseAsDeadLetter(ctx context.Context, c *Claim, reason string) error {
	return s.end(ctx, c, deadLetterRule, []byte(reason)).Released(ctx)
}

func (s *Store) end(ctx context.Context, c *Claim, rule rule, detail []byte) *Change {
	t := new(Change)
	c.end(t, rule, detail)
	s.Send(ctx, t)
	return t
}

// Extend renews the claim now.
func (s *Store) Extend(ctx context.Context, c *Claim) error { return s.extend(ctx, c, extendRule) }

// MarkAlone renews the claim and notes that its work now runs with no other in the
// process. If the process then dies, the next holder knows what to blame.
func (s *Store) MarkAlone(ctx context.Context, c *Claim) error { return s.extend(ctx, c, aloneRule) }

func (s *Store) extend(ctx context.Context, c *Claim, rule rule) error {
	t := c.change(new(transition), rule, nil)
	apply(ctx, s.renewals, t)
	if c.extended(t) {
		return ErrLeaseLost
	}
	if t.err != nil {
		return fmt.Errorf("store: extend: %w", t.err)
	}
	return nil
}
