package txbatch

import (
	"context"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store/driver"
)

// CommitClaim runs handle in a transaction that also commits a key which is held under a
// lease. Its error suits the work of that lease.
func CommitClaim[T any](e *engine.Engine, txs *keys.TxStore[T], j *engine.Job, claim *keys.Claim, handle func(context.Context, T) error) error {
	begin := func() (*keys.Txn[T], error) { return txs.BeginClaimed(e.Working, claim, longestIdle(e)) }
	start := time.Now()
	out := attempt.Tx(e.Working, txs, begin, func(txn *keys.Txn[T]) error {
		return e.Invoke(e.Working, func(ctx context.Context) error {
			if err := handle(ctx, txn.Handle()); err != nil {
				return err
			}
			return txn.Intact(e.Working)
		}, j)
	})
	e.Observe(observe.Event{Kind: observe.Transaction, Count: 1, Duration: time.Since(start), Failed: out.Err != nil})
	return out.AsError()
}

// longestIdle is the most that a handler within its timeout can leave its transaction idle.
func longestIdle(e *engine.Engine) time.Duration {
	return min(e.Timeout, driver.Forever-e.Lease) + e.Lease
}
