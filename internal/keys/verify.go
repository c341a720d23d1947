package keys

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/store/driver"
)

// Check looks for settings under which the store would forget, and then takes a
// made-up key through its life. It leaves nothing behind.
func (s *Store) Check(ctx context.Context) []driver.Finding {
	findings := s.driver.Verify(ctx)
	return append(findings, driver.Finding{Check: "claim, renew, commit and delete", Err: s.rehearse(ctx)})
}

// probe is a request that no consumer makes. If the process dies during a check,
// its record is soon purged.
func probe() Request {
	return Request{Scope: Scope{Topic: "semel.verify"}, Key: rand.Text(), Lease: DefaultLease, Retention: time.Minute}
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
		return fmt.Errorf("%w: a new key was answered as %v", driver.ErrUnusable, first.Status)
	}
	defer func() { err = errors.Join(err, s.erase(ctx, first.Claim.id)) }()

	renewErr := s.Extend(ctx, first.Claim)
	if _, err := s.Commit(ctx, first.Claim, nil); err != nil || renewErr != nil {
		return errors.Join(renewErr, err)
	}
	second, err := s.Mark(ctx, req)
	if err == nil && second[0].Status != Done {
		return fmt.Errorf("%w: it forgot a key that it had just confirmed", driver.ErrUnusable)
	}
	return err
}

// erase deletes a record outright, even if ctx has ended.
func (s *Store) erase(ctx context.Context, id driver.ID) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), persistence)
	defer cancel()
	v, err := s.read(ctx, id)
	if err != nil {
		return err
	}
	return s.driver.Delete(ctx, id, v.revision)
}

// Check is [Store.Check], and also writes a key in a transaction that it rolls back.
func (s *TxStore[T]) Check(ctx context.Context) []driver.Finding {
	return append(s.Store.Check(ctx), driver.Finding{Check: "write and roll back", Err: s.rehearseTx(ctx)})
}

func (s *TxStore[T]) rehearseTx(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	req := probe()
	txn, err := s.Begin(ctx, req)
	if err != nil {
		return err
	}
	err = errors.Join(txn.SetResult(ctx, 0, []byte("probe")), txn.Intact(ctx))
	txn.Rollback(ctx)
	if err != nil {
		return err
	}
	after, err := s.Find(ctx, txn.ID(0))
	if err == nil && after.State != StateMissing {
		return errors.Join(fmt.Errorf("%w: a write outlived its rollback", driver.ErrUnusable), s.erase(ctx, after.ID))
	}
	return err
}
