package nats

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// unconfirmedMessages and unconfirmedBytes keep the server busy, and stay far
// below what it queues for a stream before it refuses more.
const (
	unconfirmedMessages = 4096
	unconfirmedBytes    = 8 << 20
)

// A bulk publishes messages to the box, in order, and learns whether all of them
// were stored. It need not know which, so they share one reply subject, which
// costs both ends much less than [jetstream.Publisher.PublishAsync].
type bulk struct {
	conn    *nats.Conn
	replies *nats.Subscription
	header  nats.Header
	// unconfirmed has the size of each message that is not confirmed yet, and size their sum.
	unconfirmed []int
	size        int
}

func (b *box) newBulk() (*bulk, error) {
	conn := b.js.Conn()
	replies, err := conn.SubscribeSync(conn.NewInbox())
	return &bulk{conn: conn, replies: replies, header: nats.Header{jetstream.ExpectedStreamHeader: {b.config.Name}}}, err
}

func (k *bulk) publish(ctx context.Context, subject string, data []byte) error {
	if len(k.unconfirmed) >= unconfirmedMessages || k.size >= unconfirmedBytes {
		// Making room for many at once keeps the writes large.
		if err := k.confirm(ctx, (len(k.unconfirmed)+1)/2); err != nil {
			return err
		}
	}
	k.unconfirmed, k.size = append(k.unconfirmed, len(data)), k.size+len(data)
	return k.conn.PublishMsg(&nats.Msg{Subject: subject, Reply: k.replies.Subject, Header: k.header, Data: data})
}

// finish returns nil once every message is stored.
func (k *bulk) finish(ctx context.Context) error { return k.confirm(ctx, len(k.unconfirmed)) }

func (k *bulk) confirm(ctx context.Context, count int) error {
	for range count {
		reply, err := nextReply(ctx, k.replies)
		if err != nil {
			return err
		}
		if err := refusalIn(reply.Data); err != nil {
			return err
		}
		k.unconfirmed, k.size = k.unconfirmed[1:], k.size-k.unconfirmed[0]
	}
	return nil
}

// refusalIn returns nil if ack confirms a message. Only a refusal is worth decoding.
func refusalIn(ack []byte) error {
	if bytes.HasPrefix(ack, []byte(`{"stream":`)) && !bytes.Contains(ack, []byte(`"error":`)) {
		return nil
	}
	var refusal apiOutcome
	if json.Unmarshal(ack, &refusal) != nil || refusal.Error == nil {
		return fmt.Errorf("%w: %q", jetstream.ErrInvalidJSAck, ack)
	}
	return refusal.Error
}

func (k *bulk) close() {
	_ = k.replies.Unsubscribe() // it fails only on a connection that has dropped it already
}
