package consumer

import (
	"context"

	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/engine/txbatch"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

// LeaseTx joins the two modes, for "charge the card, then record it". call runs as under
// [Lease], outside any transaction. record then gets its result in a transaction that commits
// the key together with record's writes. Each has [Config.Timeout].
//
// A failed record is tried again alone, with the same result, and spends attempts as any
// handler does. call runs again only if the process dies, another holder takes the key, or
// record has used up the attempts and its dead letter is replayed.
func LeaseTx[T, R any](
	s store.TxBackend[T],
	call func(ctx context.Context, m *Message) (R, error),
	record func(ctx context.Context, tx T, m *Message, result R) error,
) Handler {
	if s == nil || call == nil || record == nil {
		return Handler{}
	}
	txs := s.Transactions()
	return Handler{store: txs.Store, verify: txs.Verify, mode: func(e *engine.Engine, _ int) engine.Mode {
		return engine.NewLease(e, func(ctx context.Context, j *engine.Job, claim *keys.Claim, try engine.Try) error {
			var result R
			err := e.Invoke(ctx, func(ctx context.Context) (err error) {
				result, err = call(ctx, messageFor(try))
				return err
			}, j)
			if err != nil {
				return err
			}
			return e.RetryInPlace(j, claim, func(attempt int) error {
				try.Attempt = attempt
				return txbatch.CommitClaim(e, keys.TxOf(txs), j, claim, func(ctx context.Context, tx T) error {
					return record(ctx, tx, messageFor(try), result)
				})
			})
		})
	}}
}
