package byhand

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
)

type execKey struct{}

// Middleware puts a Watermill handler behind the guard.
func Middleware(guard Guard) message.HandlerMiddleware {
	return func(next message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) (output []*message.Message, err error) {
			err = guard(m.Context(), m.Metadata.Get(KeyHeader), func(ctx context.Context, exec Exec) (err error) {
				if exec != nil {
					m.SetContext(context.WithValue(ctx, execKey{}, exec))
				}
				output, err = next(m)
				return err
			})
			return output, err
		}
	}
}

// ExecFrom returns the transaction that [Middleware] opened for a message, or nil.
func ExecFrom(ctx context.Context) Exec {
	exec, _ := ctx.Value(execKey{}).(Exec)
	return exec
}
