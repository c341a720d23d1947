package natskv

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/steps"
)

func TestBucketThatWouldForgetIsRefusedByName(t *testing.T) {
	t.Parallel()
	conn, js := connect(t, testenv.NATS(t))
	for want, spoil := range map[string]func(*jetstream.StreamConfig){
		"memory storage": func(c *jetstream.StreamConfig) { c.Storage = jetstream.MemoryStorage },
		"persist_mode":   func(c *jetstream.StreamConfig) { c.PersistMode = jetstream.AsyncPersistMode },
		"has sources":    func(c *jetstream.StreamConfig) { c.Sources = []*jetstream.StreamSource{{Name: "other"}} },
		"WorkQueue":      func(c *jetstream.StreamConfig) { c.Retention = jetstream.WorkQueuePolicy },
		"history":        func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 5 },
		"max_age":        func(c *jetstream.StreamConfig) { c.MaxAge = time.Hour },
		"discard policy": func(c *jetstream.StreamConfig) { c.MaxBytes = 1 << 20 },
		"allow_msg_ttl":  func(c *jetstream.StreamConfig) { c.AllowMsgTTL = false },
		"max_msg_size":   func(c *jetstream.StreamConfig) { c.MaxMsgSize = 4096 },
		"newer release":  func(c *jetstream.StreamConfig) { c.Metadata = map[string]string{formatKey: "2"} },
	} {
		b := bucket{name: testenv.Name(t)}
		config := jetstream.StreamConfig{Name: b.stream(), Subjects: []string{b.keyPrefix() + ">"}, MaxMsgsPerSubject: 1, AllowMsgTTL: true}
		spoil(&config)
		_, err := js.CreateStream(t.Context(), config)
		require.NoError(t, err)

		_, err = open(t, conn, Options{Bucket: b.name})
		require.ErrorContains(t, err, want)
	}
}

func TestUnfitServerIsRefusedByName(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*server.Options){
		"max_payload": func(o *server.Options) { o.MaxPayload = 64 << 10 },
		"JetStream":   func(o *server.Options) { o.JetStream = false },
	} {
		conn, _ := connect(t, testenv.StartNATS(t, spoil).URL)
		_, err := open(t, conn, Options{})
		require.ErrorContains(t, err, want)
	}
}

func TestUnfitArgumentsAreRefused(t *testing.T) {
	t.Parallel()
	_, err := open(t, nil, Options{})
	require.ErrorContains(t, err, "nil")

	conn, _ := connect(t, testenv.NATS(t))
	_, err = open(t, conn, Options{Bucket: "a.>"})
	require.ErrorContains(t, err, "Options.Bucket")
	_, err = open(t, conn, Options{Replicas: 3})
	require.ErrorContains(t, err, "Replicas 3")
}

func TestInspectingCreatesNothing(t *testing.T) {
	t.Parallel()
	conn, js := connect(t, testenv.NATS(t))
	_, err := open(t, conn, Options{Inspect: true})
	require.ErrorIs(t, err, store.ErrUnusable)
	_, err = js.KeyValue(t.Context(), DefaultBucket)
	require.ErrorIs(t, err, jetstream.ErrBucketNotFound)

	steps.Finish(t, mustOpen(t, conn, Options{}), steps.Key(1))
	stream, err := js.Stream(t.Context(), "KV_semel")
	require.NoError(t, err)
	before := stream.CachedInfo().State.LastSeq
	listed := 0
	for _, err := range mustOpen(t, conn, Options{Inspect: true}).Records(t.Context()) {
		require.NoError(t, err)
		listed++
	}
	require.Equal(t, 1, listed)
	after, err := stream.Info(t.Context())
	require.NoError(t, err)
	require.Equal(t, before, after.State.LastSeq)
	require.Zero(t, after.State.Consumers)
}
