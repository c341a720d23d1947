package watermill

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/semel-go/semel/store"
)

// TxFrom returns the transaction in which a handler runs, given its message's
// context. T is the store's type of transaction, such as pgx.Tx or *sql.Tx.
func TxFrom[T any](ctx context.Context) (T, bool) {
	tx, ok := ctx.Value(txKey{}).(T)
	return tx, ok
}

type txKey struct{}

var errSharedAttempts = fmt.Errorf("%w: the transaction is rolled back, as it may hold a failed attempt's writes: "+
	"add Retry before semel's middleware, so that each attempt has its own", store.ErrUnusable)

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
// Only the call stack can tell: Retry leaves no mark on the message or on its context,
// and a handler may well ask for its transaction twice in one attempt.
func underRetry() bool {
	// Retry's closures are renamed when they are inlined, but keep their source file.
	retry, run := funcOf(middleware.Retry.Middleware), funcOf((*delivery).run)
	retrySource, _ := retry.FileLine(retry.Entry())

	var callers [512]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	for {
		frame, more := frames.Next()
		if frame.File == retrySource {
			return true
		}
		if frame.Function == run.Name() || !more {
			return false
		}
	}
}

func funcOf(f any) *runtime.Func { return runtime.FuncForPC(reflect.ValueOf(f).Pointer()) }
