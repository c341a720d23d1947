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

	// before and after, if set, are statements that travel with the first swap.
	before, after string
	idleLimit     time.Duration
	// opened is set from the start in the caller's own transaction, whose limits are its own.
	opened bool
	ended  bool

	commit func(ctx context.Context) error
	// end rolls back what wasn't committed, and frees the connection.
	end func(ctx context.Context, committed bool)
}

func (t *transaction[T]) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	s := newSwap(t.sql, writes)
	var err error
	if t.opened {
		if err = t.session.check(ctx); err == nil {
			err = t.run(ctx, s.calls()...)
		}
	} else {
		t.opened = true
		err = t.open(ctx, s.calls())
	}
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
	idleLimit := intArgument(min(t.idleLimit.Milliseconds(), math.MaxInt32))
	if one := swap[0]; direct && len(swap) == 1 && one.sql == t.sql.insertOne {
		// Borrowing settings would cost more than the insert. It has no scan to plan, and a
		// timer can bound its wait.
		one.sql, one.arguments, one.timed = t.sql.limitIdleTimeAndInsertOne, append(one.arguments, idleLimit), true
		calls = append(calls, one)
	} else {
		calls = append(calls, call{sql: "select " + limitIdleTime("$1"), arguments: []argument{idleLimit}})
		calls = append(calls, underOurSettings(swap)...)
	}
	if t.after != "" {
		calls = append(calls, call{sql: t.after})
	}
	return t.session.run(ctx, calls...)
}

func (t *transaction[T]) run(ctx context.Context, calls ...call) error {
	return t.session.run(ctx, underOurSettings(calls)...)
}

func underOurSettings(calls []call) []call {
	return slices.Concat([]call{{sql: borrowSettings}}, calls, []call{{sql: returnSettings}})
}

func (t *transaction[T]) Handle() T { return t.handle }

func (t *transaction[T]) Intact(ctx context.Context) error { return t.session.check(ctx) }

func (t *transaction[T]) Commit(ctx context.Context) error {
	if t.ended {
		return errors.New("postgres: the transaction is already over")
	}
	t.ended = true
	err := t.commit(ctx)
	t.end(ctx, err == nil)

	switch code := sqlState(err); {
	case err == nil, errors.Is(err, store.ErrTxSpoiled):
		return err
	case code == codeNoSuchCursor:
		return errEnded
	case code == codeAborted:
		return errAborted
	case code == "":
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
	forbid, allow := guardSQL(name)
	if err := exec(ctx, "savepoint "+name+"; "+forbid); err != nil {
		return nil, fmt.Errorf("postgres: joining the transaction: %w", err)
	}
	t.opened = true
	t.commit = func(ctx context.Context) error {
		if err := t.session.check(ctx); err != nil {
			return err
		}
		return exec(ctx, allow+"; release "+name)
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
