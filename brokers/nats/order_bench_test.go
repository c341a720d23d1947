package nats_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

// A fleet is instances on PostgreSQL, whose handler takes 5 ms and runs 8 at once.
type fleet struct {
	b        *testing.B
	server   *servers.NATS
	js       jetstream.JetStream
	storeURL string
	lease    time.Duration
	handled  atomic.Int64
}

// A member is one instance of a fleet. Dying cuts it off from the store and the broker.
type member struct {
	handled   atomic.Int64
	stop, die func()
}

func newFleet(b *testing.B) *fleet {
	f := &fleet{b: b, server: testenv.StartNATS(b), storeURL: testenv.Postgres(b)}
	conn, err := natsgo.Connect(f.server.URL)
	require.NoError(b, err)
	b.Cleanup(conn.Close)
	f.js, err = jetstream.New(conn)
	require.NoError(b, err)
	_, err = f.js.CreateStream(b.Context(), jetstream.StreamConfig{Name: "PAY", Subjects: []string{"pay"}})
	require.NoError(b, err)
	return f
}

func (f *fleet) start(shards int) *member {
	keys, err := open.Store(f.b.Context(), f.storeURL, open.StoreOptions{Store: store.Options{Logger: quiet}})
	require.NoError(f.b, err)
	conn, err := natsgo.Connect(f.server.URL)
	require.NoError(f.b, err)
	ctx, stop := context.WithCancel(f.b.Context())
	m := &member{stop: stop, die: sync.OnceFunc(func() { assert.NoError(f.b, keys.Close()); conn.Close() })}
	config := consumer.Config{Name: "billing", OrderBy: consumer.Field("account"), Concurrency: 8, Lease: f.lease}
	var running sync.WaitGroup
	running.Go(func() {
		// One that dies returns an error.
		_ = consumer.Run(ctx, config, nats.NewSource(conn, nats.Config{Stream: "PAY", Shards: shards}), consumer.Lease(keys, func(context.Context, *consumer.Message) error {
			time.Sleep(5 * time.Millisecond)
			m.handled.Add(1)
			f.handled.Add(1)
			return nil
		}))
	})
	f.b.Cleanup(func() { running.Wait(); m.die() })
	return m
}

func (f *fleet) pay(count int) {
	for n := range count {
		_, err := f.js.PublishMsgAsync(&natsgo.Msg{
			Subject: "pay", Data: fmt.Appendf(nil, `{"account":%d}`, n%1000), Header: natsgo.Header{"Idempotency-Key": {strconv.Itoa(n)}},
		}, jetstream.WithStallWait(patience))
		require.NoError(f.b, err)
	}
	<-f.js.PublishAsyncComplete()
}

func (f *fleet) await(handled *atomic.Int64, count int) {
	require.Eventually(f.b, func() bool { return handled.Load() >= int64(count) }, patience, time.Millisecond)
}

// BenchmarkShards times a backlog from its first message's publication to its last effect. Use -benchtime 1x.
func BenchmarkShards(b *testing.B) {
	const count = 12_000
	for _, c := range []struct{ instances, shards int }{{1, 0}, {3, 6}} {
		b.Run(fmt.Sprintf("%d instances on %d shards", c.instances, c.shards), func(b *testing.B) {
			f := newFleet(b)
			for range c.instances {
				f.start(c.shards)
			}
			time.Sleep(2 * time.Second) // for the shards to be shared out
			start := time.Now()
			f.pay(count)
			f.await(&f.handled, count)
			b.ReportMetric(count/time.Since(start).Seconds(), "msgs/s")
		})
	}
}

// BenchmarkTakeover times the wait from a busy owner's end to the standby's first effect. Use -benchtime 1x.
func BenchmarkTakeover(b *testing.B) {
	for name, end := range map[string]func(*member){"stop": func(m *member) { m.stop() }, "death": func(m *member) { m.die() }} {
		b.Run(name, func(b *testing.B) {
			f := newFleet(b)
			f.lease = 5 * time.Second
			owner := f.start(0)
			f.pay(10_000)
			f.await(&owner.handled, 1)
			standby := f.start(0)
			f.await(&owner.handled, 2000)
			start := time.Now()
			end(owner)
			f.await(&standby.handled, 1)
			b.ReportMetric(time.Since(start).Seconds(), "s")
		})
	}
}
