package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/sqlstore"
)

// A transaction is a store.DriverTx, on either kind of handle.
type transaction[T any] struct {
	sqlstore.Ending
	driver  *driver
	session session
	handle  T
	// role is the one that our statements run in.
	role    string
	sharing *sharing

	// before and after, if set, travel with the first swap.
	before, after []call
	idleLimit     time.Duration
	swapped       bool
	// joined is set in the caller's own transaction, whose limits are its own. It probes that join's guard.
	joined func(ctx context.Context) error
}

func (t *transaction[T]) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	s := newSwap(t.driver, writes)
	var err error
	switch {
	case t.swapped:
		if err = t.stillOpen(ctx); err == nil {
			err = t.run(ctx, s.calls()...)
		}
	case t.joined != nil:
		err = t.run(ctx, s.calls()...)
	default:
		err = t.open(ctx, s)
	}
	t.swapped = true
	if err != nil {
		return nil, explainWrite(err)
	}
	t.sharing.start(ctx)
	outcomes, err := s.finish(ctx, t.run)
	return outcomes, explain(err)
}

// open starts the transaction around its first swap.
func (t *transaction[T]) open(ctx context.Context, s *swap) error {
	sql, swap, idleLimit := &t.driver.sql, s.calls(), intArgument(min(t.idleLimit.Milliseconds(), math.MaxInt32))
	if one := swap[0]; len(swap) == 1 && one.sql == sql.insertOne && !t.driver.roleLeftBehind.Load() {
		// Switching settings would cost more than this insert. It has no scan to plan, and no
		// handler has run yet.
		one.sql, one.arguments = sql.openingInsert, append(one.arguments, idleLimit)
		err := t.session.run(ctx, slices.Concat(t.before, []call{one}, t.after)...)
		if err == nil && !s.outcomes[0].Written {
			return t.session.run(ctx, call{sql: "select " + restoreLockWait})
		}
		if sqlState(err) != codeNotPermitted {
			return err
		}
		// An earlier user of the connection may have left it in another role.
		t.driver.roleLeftBehind.Store(true)
		if _, state := t.session.check(); !errors.Is(state, sqlstore.ErrEnded) {
			if err := t.session.run(ctx, call{sql: "rollback and chain"}); err != nil {
				return err
			}
			t.before = nil
		}
	}
	opening := call{sql: "select " + openTransaction("$1"), arguments: []argument{idleLimit}}
	return t.session.run(ctx, slices.Concat(t.before, []call{opening}, t.underOurSettings(swap), t.after)...)
}

func (t *transaction[T]) run(ctx context.Context, calls ...call) error {
	return t.session.run(ctx, t.underOurSettings(calls)...)
}

func (t *transaction[T]) underOurSettings(calls []call) []call {
	ours := call{sql: useOurSettings, arguments: []argument{textArgument(cmp.Or(t.role, "none"))}, setsRole: true}
	return slices.Concat([]call{ours}, calls, []call{{sql: restoreSettings}})
}

func (t *transaction[T]) Handle() T { return t.handle }

// Share makes it a store.SharedTx.
func (t *transaction[T]) Share() {
	t.sharing.asked = true
	if t.swapped {
		ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
		defer cancel()
		t.sharing.start(ctx)
	}
}

func (t *transaction[T]) Intact(ctx context.Context) error {
	if err := t.stillOpen(ctx); err != nil {
		return err
	}
	return t.sharing.check(ctx)
}

// stillOpen has to catch a handler that rolled back and began again. The next handler in the batch
// would otherwise run with no guard.
func (t *transaction[T]) stillOpen(ctx context.Context) error {
	switch sure, err := t.session.check(); {
	case sure || err != nil:
		return err
	case t.joined != nil:
		return spoiledBy(t.joined(ctx))
	}
	return spoiledBy(t.session.run(ctx, call{sql: commitGuard.probe}))
}

func commitFailure(err error) error {
	switch err = spoiledBy(err); {
	case err == nil, errors.Is(err, store.ErrTxSpoiled), errors.Is(err, store.ErrTxNotShareable), errors.Is(err, errCommitUnclear):
		return err
	case sqlState(err) == "":
		return fmt.Errorf("%w: %w", errCommitUnclear, err)
	}
	return fmt.Errorf("postgres: commit: %w", err)
}

// joins numbers savepoints and guards, as one join may be inside another.
var joins atomic.Uint64

// join starts a savepoint by exec, which takes several statements and goes through the
// caller's handle, so that a transaction which is over is refused.
func join[T any](ctx context.Context, t *transaction[T], closeHandle func(context.Context), exec func(context.Context, string) error) (store.DriverTx[T], error) {
	name := fmt.Sprint("semel_", joins.Add(1))
	guard := newGuard(name)
	if err := exec(ctx, "savepoint "+name+"; "+guard.raise); err != nil {
		return nil, fmt.Errorf("postgres: joining the transaction: %w", err)
	}
	t.joined = func(ctx context.Context) error { return exec(ctx, guard.probe) }
	t.TryCommit = func(ctx context.Context) error {
		defer closeHandle(ctx)
		if _, err := t.session.check(); err != nil {
			return commitFailure(err)
		}
		return commitFailure(exec(ctx, guard.lift+"; release "+name))
	}
	t.Undo = func(ctx context.Context) {
		// If this fails the guard stays, and the caller can't commit a key without its work.
		_ = exec(ctx, "rollback to "+name+"; release "+name)
		closeHandle(ctx)
	}
	return t, nil
}
