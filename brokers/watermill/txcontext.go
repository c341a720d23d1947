package watermill

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
)

// TxFrom returns the transaction in which a handler runs, given its message's
// context. T is the store's type of transaction, such as pgx.Tx or *sql.Tx.
func TxFrom[T any](ctx context.Context) (T, bool) {
	tx, ok := ctx.Value(txKey{}).(T)
	return tx, ok
}

type txKey struct{}

var errSharedAttempts = errors.New("the transaction is rolled back, as it may hold a failed attempt's writes: " +
	"add Retry before semel's middleware, so that each attempt has its own")

// A txContext hands out the transaction. A Retry further in would run all its
// attempts in that one and report only the last, so the context watches for the
// one sign of it: a second request for the transaction, from under Retry.
type txContext[T any] struct {
	context.Context

	tx             T
	requests       atomic.Int32
	sharedAttempts atomic.Bool
}

func (c *txContext[T]) Value(key any) any {
	if key == (txKey{}) {
		c.requested()
		return c.tx
	}
	value := c.Context.Value(key)
	if _, subscribersTx := value.(interface{ Rollback() error }); subscribersTx {
		c.requested()
	}
	return value
}

func (c *txContext[T]) requested() {
	if c.requests.Add(1) > 1 && underRetry() {
		c.sharedAttempts.Store(true)
	}
}

// underRetry reports whether Watermill's Retry is between the middleware and the caller.
func underRetry() bool {
	var callers [128]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.HasSuffix(frame.File, "/message/router/middleware/retry.go") {
			return true
		}
		if strings.HasSuffix(frame.Function, "/watermill.(*delivery).run") {
			break
		}
	}
	return false
}
