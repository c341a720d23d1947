package consumer

import (
	"context"
	"fmt"

	"github.com/semel-go/semel/retry"
)

// A Decoder reads a message's body into v. Any error makes the message a dead letter at once,
// unless it comes from package retry: a schema registry that is down calls for [retry.Outage].
type Decoder[V any] func(m *Message, v *V) error

// JSON is the [Decoder] that calls [Message.JSON].
func JSON[V any](m *Message, v *V) error { return m.JSON(v) }

// Typed makes a function for [Lease] out of one that takes the decoded body.
func Typed[V any](decode Decoder[V], fn func(ctx context.Context, v *V, m *Message) error) func(context.Context, *Message) error {
	return func(ctx context.Context, m *Message) error {
		v, err := decode.value(m)
		if err != nil {
			return err
		}
		return fn(ctx, v, m)
	}
}

// TypedTx is [Typed] for [Tx].
func TypedTx[T, V any](decode Decoder[V], fn func(ctx context.Context, tx T, v *V, m *Message) error) func(context.Context, T, *Message) error {
	return func(ctx context.Context, tx T, m *Message) error {
		v, err := decode.value(m)
		if err != nil {
			return err
		}
		return fn(ctx, tx, v, m)
	}
}

// TypedBatch is [Typed] for [TxBatch]. values[i] is the body of batch[i].
func TypedBatch[T, V any](
	decode Decoder[V], fn func(ctx context.Context, tx T, values []*V, batch []*Message) error,
) func(context.Context, T, []*Message) error {
	return func(ctx context.Context, tx T, batch []*Message) (err error) {
		values := make([]*V, len(batch))
		for i, m := range batch {
			if values[i], err = decode.value(m); err != nil {
				return err
			}
		}
		return fn(ctx, tx, values, batch)
	}
}

func (decode Decoder[V]) value(m *Message) (*V, error) {
	v := new(V)
	err := decode(m, v)
	if _, waits := retry.Wait(err); err == nil || waits || retry.IsPermanent(err) || retry.IsOutage(err) {
		return v, err
	}
	return nil, retry.Permanent(fmt.Errorf("consumer: decode the body: %w", err))
}
