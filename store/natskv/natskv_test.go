package natskv

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/steps"
	"github.com/semel-go/semel/store/storetest"
)

const waitLimit, pollEvery = time.Minute, 10 * time.Millisecond

var quiet = store.Options{Logger: slog.New(slog.DiscardHandler)}

func connect(t *testing.T, url string) (*nats.Conn, jetstream.JetStream) {
	t.Helper()
	conn, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(pollEvery))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	return conn, js
}

func open(t *testing.T, conn *nats.Conn, o Options) (*store.Store, error) {
	t.Helper()
	o.Store.Logger = quiet.Logger
	s, err := New(t.Context(), conn, o)
	if err == nil {
		t.Cleanup(func() { assert.NoError(t, s.Close()) })
	}
	return s, err
}

func mustOpen(t *testing.T, conn *nats.Conn, o Options) *store.Store {
	t.Helper()
	s, err := open(t, conn, o)
	require.NoError(t, err)
	return s
}

func runContract(t *testing.T, url string, replicas int) {
	t.Helper()
	conn, _ := connect(t, url)
	storetest.Run(t, func(t *testing.T) store.Driver {
		d, err := openDriver(t.Context(), conn, Options{Bucket: testenv.Name(t)})
		require.NoError(t, err)
		info, err := d.info(t.Context())
		require.NoError(t, err)
		require.Equal(t, replicas, info.Config.Replicas)
		return d
	})
}

func TestContractOnOneServer(t *testing.T) {
	t.Parallel()
	runContract(t, testenv.NATS(t), 1)
}

func TestContractOnThreeReplicas(t *testing.T) {
	t.Parallel()
	runContract(t, testenv.StartNATSCluster(t).URL, 3)
}

func TestRenewedAndCommittedKeyExpiresAfterItsRetention(t *testing.T) {
	t.Parallel()
	conn, js := connect(t, testenv.NATS(t))
	s, req := mustOpen(t, conn, Options{}), store.Request{Key: "k", Retention: 1500 * time.Millisecond}
	held := steps.Claim(t, s, req, store.Acquired)
	require.NoError(t, s.Extend(t.Context(), held))
	start := time.Now()
	_, err := s.Commit(t.Context(), held, nil)
	require.NoError(t, err)

	require.Eventually(t, func() bool {
		stream, err := js.Stream(t.Context(), "KV_semel")
		return assert.NoError(t, err) && stream.CachedInfo().State.Msgs == 0
	}, waitLimit, pollEvery, "neither a record nor a marker stays")
	assert.GreaterOrEqual(t, time.Since(start), req.Retention)
}

func TestEachKeyRunsOnceWhileTheLeaderRestarts(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartNATSCluster(t)
	ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
	defer cancel()

	// Each key fails once and then succeeds, whichever instance has it.
	var runs [60]atomic.Int32
	underWay := make(chan struct{})
	signal := sync.OnceFunc(func() { close(underWay) })
	work := func(s *store.Store, i int) (done bool) {
		answer, err := s.Claim(ctx, store.Request{Key: strconv.Itoa(i), Lease: time.Hour})
		assert.False(t, store.Unmendable(err), "%v", err)
		switch {
		case answer.Status != store.Acquired:
			return answer.Status == store.Done
		case runs[i].Add(1) == 1:
			assert.NoError(t, s.Release(ctx, answer.Claim, "failed"))
		default:
			_, err = s.Commit(ctx, answer.Claim, nil)
			assert.NoError(t, err)
			signal()
		}
		return false
	}
	var stores []*store.Store
	for range 3 {
		conn, _ := connect(t, cluster.URL)
		stores = append(stores, mustOpen(t, conn, Options{}))
	}
	leader := slices.IndexFunc(cluster.Nodes, func(n *servers.NATS) bool {
		return n.Server.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, "KV_semel")
	})
	var wg sync.WaitGroup
	for _, s := range stores {
		for first := range 4 {
			wg.Go(func() {
				for i := first; i < len(runs); i += 4 {
					for !work(s, i) && ctx.Err() == nil {
						time.Sleep(pollEvery)
					}
				}
			})
		}
	}

	<-underWay
	assert.NoError(t, cluster.Nodes[leader].Stop())
	assert.NoError(t, cluster.Nodes[leader].Start())
	wg.Wait()
	require.NoError(t, ctx.Err())
	for i := range runs {
		assert.EqualValues(t, 2, runs[i].Load(), "key %d", i)
	}
}

func TestRestartingServerNeverAnswersThatAKeyIsNew(t *testing.T) {
	t.Parallel()
	node := testenv.StartNATS(t)
	conn, _ := connect(t, node.URL)
	s := mustOpen(t, conn, Options{})
	steps.Finish(t, s, steps.Key(1))

	require.NoError(t, node.Stop())
	var starting sync.WaitGroup
	defer starting.Wait()
	starting.Go(func() { assert.NoError(t, node.Start()) })
	var answer store.Answer
	require.Eventually(t, func() bool {
		var err error
		answer, err = s.Claim(t.Context(), steps.Key(1))
		assert.False(t, store.Unmendable(err), "%v", err)
		return err == nil
	}, waitLimit, time.Millisecond)
	assert.Equal(t, store.Done, answer.Status)
}

func TestClaimWhoseReplyWasLostIsRecognised(t *testing.T) {
	t.Parallel()
	node := testenv.StartNATS(t)
	proxy := testenv.Proxy(t, node.Addr)
	direct, _ := connect(t, node.URL)
	proxied, _ := connect(t, proxy.Via(node.URL))
	watcher, s := mustOpen(t, direct, Options{}), mustOpen(t, proxied, Options{})

	proxy.DropReplies()
	var wg sync.WaitGroup
	wg.Go(func() {
		defer proxy.Restore()
		assert.Eventually(t, func() bool {
			record, err := watcher.Find(t.Context(), store.Scope{}.ID("1"))
			return assert.NoError(t, err) && record.State == store.StateClaimed
		}, waitLimit, pollEvery)
	})
	defer wg.Wait()

	var answer store.Answer
	require.Eventually(t, func() bool {
		var err error
		answer, err = s.Claim(t.Context(), steps.Key(1))
		return err == nil
	}, waitLimit, pollEvery)
	assert.Equal(t, store.Acquired, answer.Status)
	assert.False(t, answer.Reclaimed)
}

func TestFullBucketRefusesNewKeysAndKeepsTheOld(t *testing.T) {
	t.Parallel()
	conn, _ := connect(t, testenv.NATS(t))
	s := mustOpen(t, conn, Options{MaxBytes: 4096})
	stored := 0
	for ; ; stored++ {
		require.Less(t, stored, 100)
		if _, err := s.Mark(t.Context(), steps.Key(stored)); err != nil {
			require.ErrorIs(t, err, store.ErrFull)
			break
		}
	}
	require.Positive(t, stored)
	for i := range stored {
		steps.Claim(t, s, steps.Key(i), store.Done)
	}
}

func TestDeletedBucketAndClosedConnectionAreUnusable(t *testing.T) {
	t.Parallel()
	conn, js := connect(t, testenv.NATS(t))
	s := mustOpen(t, conn, Options{})
	require.NoError(t, js.DeleteKeyValue(t.Context(), DefaultBucket))
	_, err := s.Claim(t.Context(), steps.Key(1))
	require.ErrorIs(t, err, store.ErrUnusable)
	require.ErrorIs(t, err, jetstream.ErrStreamNotFound)

	conn.Close()
	_, err = s.Claim(t.Context(), steps.Key(1))
	require.ErrorIs(t, err, store.ErrUnusable)
	require.ErrorContains(t, err, "MaxReconnects")
}

func TestBucketFromTheKeyValueAPIWorks(t *testing.T) {
	t.Parallel()
	conn, js := connect(t, testenv.StartNATS(t, func(o *server.Options) { o.JetStreamDomain = "hub" }).URL)
	kv, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "own", LimitMarkerTTL: time.Hour})
	require.NoError(t, err)
	s := mustOpen(t, conn, Options{Bucket: "own", Domain: "hub"})
	nameOf := func(i int) string { return bucket{}.subject(store.Scope{}.ID(steps.Key(i).Key))[len("$KV.."):] }

	// Deleting, purging and expiry each leave a marker, which is no record.
	steps.Finish(t, s, steps.Key(1))
	require.NoError(t, kv.Delete(t.Context(), nameOf(1)))
	steps.Finish(t, s, steps.Key(1))
	require.NoError(t, kv.Purge(t.Context(), nameOf(1)))
	steps.Finish(t, s, store.Request{Key: "1", Retention: time.Second})
	require.Eventually(t, func() bool {
		_, err := kv.Get(t.Context(), nameOf(1))
		return err != nil
	}, waitLimit, pollEvery)
	steps.Finish(t, s, steps.Key(1))

	for _, foreign := range []string{"a session", ""} {
		revision, err := kv.PutString(t.Context(), nameOf(2), foreign)
		require.NoError(t, err)
		_, err = s.Claim(t.Context(), steps.Key(2))
		require.ErrorIs(t, err, store.ErrForeignData)
		entry, err := kv.Get(t.Context(), nameOf(2))
		require.NoError(t, err)
		assert.Equal(t, revision, entry.Revision())
	}
}

func TestANodeThatHangsIsLeftForAnother(t *testing.T) {
	t.Parallel()
	healthy := testenv.StartNATS(t)
	node := testenv.Proxy(t, healthy.Addr)
	conn, err := nats.Connect(node.Via(healthy.URL)+","+healthy.URL, nats.DontRandomize())
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	s := mustOpen(t, conn, Options{Store: store.Options{Lease: 2 * time.Second}})
	node.HoldReplies()
	require.Eventually(t, func() bool {
		_, err := s.Mark(t.Context(), steps.Key(1))
		return err == nil
	}, waitLimit, pollEvery)
}

func TestAnAccountThatRequiresMaxBytesIsToldTheOption(t *testing.T) {
	t.Parallel()
	node := testenv.StartNATS(t)
	require.NoError(t, node.Server.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{
		"": {MaxMemory: -1, MaxStore: -1, MaxStreams: -1, MaxConsumers: -1, MaxBytesRequired: true},
	}))
	conn, _ := connect(t, node.URL)
	_, err := open(t, conn, Options{})
	require.ErrorContains(t, err, "set Options.MaxBytes")
	mustOpen(t, conn, Options{MaxBytes: 8 << 20})
}
