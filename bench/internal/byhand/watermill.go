package byhand

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
)

type txKey struct{}

// Middleware puts a Watermill handler behind the guard.
func Middleware(guard Guard) message.HandlerMiddleware {
	return func(next message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) (output []*message.Message, err error) {
			err = guard(m.Context(), m.Metadata.Get(KeyHeader), func(ctx context.Context, tx Tx) (err error) {
				if tx != nil {
					m.SetContext(context.WithValue(ctx, txKey{}, tx))
				}
				output, err = next(m)
				return err
			})
			return output, err
		}
	}
}

// TxFrom returns the transaction that [Middleware] opened for a message, or nil.
func TxFrom(ctx context.Context) Tx {
	tx, _ := ctx.Value(txKey{}).(Tx)
	return tx
}
