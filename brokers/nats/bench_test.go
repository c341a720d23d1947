package nats_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

// instant stands in for the engine, and acknowledges each message as it comes.
type instant struct {
	left atomic.Int64
	done func()
}

func (i *instant) Assign() consumer.Partition { return i }
func (*instant) Outage(string, error)         {}
func (*instant) Drain()                       {}

func (*instant) Room(ctx context.Context) (messages, bytes int, err error) {
	return 2048, 16 << 20, ctx.Err()
}

func (i *instant) Deliver(_ consumer.Message, receipt consumer.Receipt) {
	if receipt.Ack(); i.left.Add(-1) == 0 {
		i.done()
	}
}

// BenchmarkBacklog measures the source and the embedded server together.
func BenchmarkBacklog(b *testing.B) {
	conn, err := natsgo.Connect(testenv.NATS(b))
	require.NoError(b, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	require.NoError(b, err)
	_, err = js.CreateStream(b.Context(), jetstream.StreamConfig{Name: "PAY", Subjects: []string{"pay"}})
	require.NoError(b, err)
	for n := range b.N {
		msg := &natsgo.Msg{Subject: "pay", Data: make([]byte, 250), Header: natsgo.Header{"Idempotency-Key": {fmt.Sprint(n)}}}
		_, err := js.PublishMsgAsync(msg, jetstream.WithStallWait(patience))
		require.NoError(b, err)
	}
	<-js.PublishAsyncComplete()

	sub := subscription()
	sub.MaxInFlight = 8192
	feed, err := nats.NewSource(conn, nats.Config{Stream: "PAY"}).Open(b.Context(), sub)
	require.NoError(b, err)
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	engine := &instant{done: func() { b.StopTimer(); stop() }}
	engine.left.Store(int64(b.N))
	b.ResetTimer()
	require.NoError(b, feed.Run(ctx, engine))
}

func (*instant) Release()        {}
func (*instant) Lost(int, error) {}
func (*instant) StandBy(string)  {}
func (*instant) Backlog(int64)   {}
