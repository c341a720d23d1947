package store

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Verify runs [Store.Check], and joins the errors of the checks that failed.
func (s *Store) Verify(ctx context.Context) error { return Failed(s.Check(ctx)) }

// Check looks for settings under which the store would forget, and then takes a
// made-up key through its life. It leaves nothing behind.
func (s *Store) Check(ctx context.Context) []Finding {
	findings := s.driver.Verify(ctx)
	return append(findings, Finding{Check: "claim, renew, commit and delete", Err: s.rehearse(ctx)})
}

// Failed joins the errors of the findings that have one.
func Failed(findings []Finding) error {
	var errs []error
	for _, f := range findings {
		if f.Err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", f.Check, f.Err))
		}
	}
	return errors.Join(errs...)
}

// probe is a request that no consumer makes. If the process dies during a check,
// its record is soon purged.
func probe() Request {
	return Request{Scope: Scope{Topic: "semel.verify"}, Key: NewKey(), Lease: DefaultLease, Retention: time.Minute}
}

func (s *Store) rehearse(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	req := probe()
	first, err := s.Claim(ctx, req)
	if err != nil {
		return err
	}
	if first.Status != Acquired {
		return fmt.Errorf("%w: a new key was answered as %v", ErrUnusable, first.Status)
	}
	defer func() { err = errors.Join(err, s.erase(ctx, first.Claim.id)) }()

	renewErr := s.Extend(ctx, first.Claim)
	if _, err := s.Commit(ctx, first.Claim, nil); err != nil || renewErr != nil {
		return errors.Join(renewErr, err)
	}
	second, err := s.Mark(ctx, req)
	if err == nil && second[0].Status != Done {
		return fmt.Errorf("%w: it forgot a key that it had just confirmed", ErrUnusable)
	}
	return err
}

// erase deletes a record outright, even if ctx has ended.
func (s *Store) erase(ctx context.Context, id ID) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), persistence)
	defer cancel()
	v, err := s.read(ctx, id)
	if err != nil {
		return err
	}
	return s.driver.Delete(ctx, id, v.revision)
}
