package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/store"
)

// A transaction is a store.DriverTx, on either kind of handle.
type transaction[T any] struct {
	sql     *statements
	session session
	handle  T

	// before and after, if set, travel with the first swap.
	before         string
	after          []call
	idleLimit      time.Duration
	swapped, ended bool

	// joined is set in the caller's own transaction, whose limits are its own. It probes that join's guard.
	joined func(ctx context.Context) error
	commit func(ctx context.Context) error
	// end rolls back what wasn't committed, and frees the connection.
	end func(ctx context.Context, committed bool)
}

func (t *transaction[T]) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	s := newSwap(t.sql, writes)
	defer s.recycle()
	var err error
	switch {
	case t.swapped:
		if err = t.Intact(ctx); err == nil {
			err = t.run(ctx, s.calls()...)
		}
	case t.joined != nil:
		err = t.run(ctx, s.calls()...)
	default:
		err = t.open(ctx, s.calls())
	}
	t.swapped = true
	if err != nil {
		return nil, explainWrite(err)
	}
	outcomes, err := s.finish(ctx, t.run)
	return outcomes, explain(err)
}

// open starts the transaction around its first swap.
func (t *transaction[T]) open(ctx context.Context, swap []call) error {
	direct, err := t.session.direct(ctx)
	if err != nil {
		return err
	}
	calls := make([]call, 0, 3)
	if t.before != "" {
		calls = append(calls, call{sql: t.before})
	}
	idleLimit := idleArgument(t.idleLimit)
	if one := swap[0]; direct && len(swap) == 1 && one.sql == t.sql.insertOne {
		// Borrowing settings would cost more than the insert. It has no scan to plan, and a
		// timer can bound its wait.
		one.sql, one.arguments, one.timed = t.sql.openingInsert, append(one.arguments, idleLimit), true
		calls = append(calls, one)
	} else {
		calls = append(calls, call{sql: "select " + limitIdleTime("$1"), arguments: []argument{idleLimit}})
		calls = append(calls, underOurSettings(swap)...)
	}
	return t.session.run(ctx, append(calls, t.after...)...)
}

func idleArgument(limit time.Duration) argument {
	return intArgument(min(limit.Milliseconds(), math.MaxInt32))
}

func (t *transaction[T]) run(ctx context.Context, calls ...call) error {
	return t.session.run(ctx, underOurSettings(calls)...)
}

func underOurSettings(calls []call) []call {
	return slices.Concat([]call{{sql: borrowSettings}}, calls, []call{{sql: returnSettings}})
}

func (t *transaction[T]) Handle() T { return t.handle }

// Intact has to catch a handler that rolled back and began again. The next handler in the batch
// would otherwise run with no guard.
func (t *transaction[T]) Intact(ctx context.Context) error {
	switch sure, err := t.session.check(); {
	case sure || err != nil:
		return err
	case t.joined != nil:
		return spoiledBy(t.joined(ctx))
	}
	return spoiledBy(t.session.run(ctx, call{sql: commitGuard.probe}))
}

func (t *transaction[T]) Commit(ctx context.Context) error {
	if t.ended {
		return errors.New("postgres: the transaction is already over")
	}
	t.ended = true
	err := t.commit(ctx)
	t.end(ctx, err == nil)
	return commitFailure(err)
}

func commitFailure(err error) error {
	switch err = spoiledBy(err); {
	case err == nil, errors.Is(err, store.ErrTxSpoiled):
		return err
	case sqlState(err) == "":
		return fmt.Errorf("%w: %w", errCommitUnclear, err)
	}
	return fmt.Errorf("postgres: commit: %w", err)
}

func (t *transaction[T]) Rollback(ctx context.Context) {
	if !t.ended {
		t.ended = true
		t.end(ctx, false)
	}
}

// joins numbers savepoints and guards, as one join may be inside another.
var joins atomic.Uint64

// join starts a savepoint by exec, which takes several statements and goes through the
// caller's handle, so that a transaction which is over is refused.
func join[T any](ctx context.Context, t *transaction[T], exec func(context.Context, string) error) (store.DriverTx[T], error) {
	name := fmt.Sprint("semel_", joins.Add(1))
	guard := newGuard(name)
	if err := exec(ctx, "savepoint "+name+"; "+guard.raise); err != nil {
		return nil, fmt.Errorf("postgres: joining the transaction: %w", err)
	}
	t.joined = func(ctx context.Context) error { return exec(ctx, guard.probe) }
	t.commit = func(ctx context.Context) error {
		if _, err := t.session.check(); err != nil {
			return err
		}
		return exec(ctx, guard.lift+"; release "+name)
	}
	end := t.end
	t.end = func(ctx context.Context, committed bool) {
		if !committed {
			// If this fails the guard stays, and the caller can't commit a key without its work.
			_ = exec(ctx, "rollback to "+name+"; release "+name)
		}
		end(ctx, committed)
	}
	return t, nil
}
