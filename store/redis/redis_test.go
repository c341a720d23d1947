package redis

import (
	"context"
	"log/slog"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/steps"
	"github.com/semel-go/semel/store/storetest"
)

const waitLimit, pollEvery = 30 * time.Second, 10 * time.Millisecond

var quiet = store.Options{Logger: slog.New(slog.DiscardHandler)}

func closeLater[C interface{ Close() error }](t *testing.T, c C) C {
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func connect(t *testing.T, url string) *goredis.Client {
	t.Helper()
	options, err := goredis.ParseURL(url)
	require.NoError(t, err)
	return closeLater(t, goredis.NewClient(options))
}

// open returns a store under a prefix of its own.
func open(t *testing.T, client goredis.UniversalClient) (*store.Store, keyspace) {
	t.Helper()
	prefix := testenv.Name(t)
	s, err := New(t.Context(), client, Options{Prefix: prefix, Store: quiet})
	require.NoError(t, err)
	return closeLater(t, s), keyspace(prefix)
}

func runContract(t *testing.T, client goredis.UniversalClient) {
	t.Helper()
	storetest.Run(t, func(t *testing.T) store.Driver {
		// A scan has to take the prefix as text.
		d, err := newDriver(client, Options{Prefix: testenv.Name(t) + `[*?\:`})
		require.NoError(t, err)
		return d
	})
}

func failoverClient(t *testing.T, name string, sentinels []string) *goredis.Client {
	return closeLater(t, goredis.NewFailoverClient(&goredis.FailoverOptions{MasterName: name, SentinelAddrs: sentinels}))
}

func TestContractOnOneServer(t *testing.T) {
	t.Parallel()
	runContract(t, connect(t, testenv.Redis(t)))
}

func TestContractBehindSentinel(t *testing.T) {
	t.Parallel()
	sentinel := testenv.StartRedisSentinel(t)
	runContract(t, failoverClient(t, sentinel.MasterName, sentinel.Addrs))
}

func TestContractOnCluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartRedisCluster(t)
	runContract(t, closeLater(t, goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: cluster.Addrs})))
}

// awaitDone fails at once if the key is anything but done when the store answers again.
func awaitDone(t *testing.T, s *store.Store, req store.Request) {
	t.Helper()
	var answer store.Answer
	require.Eventually(t, func() bool {
		var err error
		answer, err = s.Claim(t.Context(), req)
		assert.False(t, store.Unmendable(err), "%v", err)
		return err == nil
	}, waitLimit, pollEvery)
	require.Equal(t, store.Done, answer.Status)
}

func TestKeysSurviveACrash(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--appendfsync", "always")
	s, _ := open(t, connect(t, server.URL))
	steps.Finish(t, s, steps.Key(1))
	held := steps.Claim(t, s, steps.Key(2), store.Acquired)

	require.NoError(t, server.Kill())
	require.NoError(t, server.Start())
	awaitDone(t, s, steps.Key(1))
	_, err := s.Commit(t.Context(), held, nil)
	require.NoError(t, err)
}

func TestReplicatedKeysSurviveAFailover(t *testing.T) {
	t.Parallel()
	sentinel := testenv.StartRedisSentinel(t)
	s, keys := open(t, failoverClient(t, sentinel.MasterName, sentinel.Addrs))
	steps.Finish(t, s, steps.Key(1))
	name, replica := keys.key(store.Scope{}.ID("1")), connect(t, sentinel.Replica.URL)
	committed := connect(t, sentinel.Master.URL).Get(t.Context(), name).Val()
	require.Eventually(t, func() bool { return replica.Get(t.Context(), name).Val() == committed }, waitLimit, pollEvery)

	require.NoError(t, sentinel.Master.Kill())
	awaitDone(t, s, steps.Key(1))
	steps.Finish(t, s, steps.Key(2))
}

func TestOwnWriteIsRecognisedWhenTheClientResends(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	proxy, direct := testenv.Proxy(t, server.Addr), connect(t, server.URL)
	s, keys := open(t, connect(t, proxy.Via(server.URL)))
	name := keys.key(store.Scope{}.ID("1"))
	loseReplyTo := func(write func()) {
		before, done := direct.Get(t.Context(), name).Val(), make(chan struct{})
		proxy.DropReplies()
		go func() { defer close(done); write() }()
		require.Eventually(t, func() bool { return direct.Get(t.Context(), name).Val() != before }, waitLimit, pollEvery)
		proxy.Restore()
		<-done
	}

	var answer store.Answer
	var err error
	loseReplyTo(func() { answer, err = s.Claim(t.Context(), steps.Key(1)) })
	require.NoError(t, err)
	require.Equal(t, store.Acquired, answer.Status)
	assert.False(t, answer.Reclaimed)

	loseReplyTo(func() { answer, err = s.Commit(t.Context(), answer.Claim, []byte("receipt")) })
	require.NoError(t, err)
	assert.Equal(t, "receipt", string(answer.Result))
}

func TestCallEndsWithItsContextThoughTheServerIsSilent(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	proxy := testenv.Proxy(t, server.Addr)
	d, err := newDriver(closeLater(t, goredis.NewClient(&goredis.Options{Addr: proxy.Addr, ReadTimeout: -1})), Options{})
	require.NoError(t, err)
	proxy.HoldReplies()

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = d.Read(ctx, []store.ID{{1}})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	proxy.Restore()
}

func TestRenewalWorksWhileHandlersHoldThePool(t *testing.T) {
	t.Parallel()
	options, err := goredis.ParseURL(testenv.Redis(t))
	require.NoError(t, err)
	options.PoolSize = 1
	client := closeLater(t, goredis.NewClient(options))
	s, _ := open(t, client)
	held := steps.Claim(t, s, steps.Key(1), store.Acquired)

	require.NoError(t, closeLater(t, client.Conn()).Ping(t.Context()).Err())
	require.NoError(t, s.Extend(t.Context(), held))
}

func TestFullServerRefusesWritesAndStillAnswers(t *testing.T) {
	t.Parallel()
	client := connect(t, testenv.StartRedis(t).URL)
	s, _ := open(t, client)
	steps.Finish(t, s, steps.Key(1))
	steps.Claim(t, s, steps.Key(2), store.Acquired)

	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	_, err := s.Claim(t.Context(), steps.Key(3))
	require.ErrorIs(t, err, store.ErrFull)
	steps.Claim(t, s, steps.Key(1), store.Done)
	steps.Claim(t, s, steps.Key(2), store.Busy)

	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())
	steps.Finish(t, s, steps.Key(3))
}

func TestOthersValuesAreNeverOverwritten(t *testing.T) {
	t.Parallel()
	client := connect(t, testenv.Redis(t))
	s, keys := open(t, client)
	for i, c := range []struct {
		command []any
		want    error
	}{
		{[]any{"SET", ""}, store.ErrForeignData},
		{[]any{"SET", "sml is how this session's text starts"}, store.ErrForeignData},
		{[]any{"SET", "123456789012\x00\x00\x00\x00\x00\x00\x00\x01data"}, store.ErrForeignData},
		{[]any{"HSET", "field", "value"}, store.ErrForeignData},
		{[]any{"SET", "sml\x02 and then a later layout"}, store.ErrNewerFormat},
	} {
		held := steps.Claim(t, s, steps.Key(i), store.Acquired)
		name := keys.key(held.ID())
		require.NoError(t, client.Del(t.Context(), name).Err())
		require.NoError(t, client.Do(t.Context(), append([]any{c.command[0], name}, c.command[1:]...)...).Err())
		before := client.Dump(t.Context(), name).Val()

		_, err := s.Claim(t.Context(), steps.Key(i))
		require.ErrorIs(t, err, c.want)
		_, err = s.Commit(t.Context(), held, nil)
		require.ErrorIs(t, err, c.want)
		assert.Equal(t, before, client.Dump(t.Context(), name).Val())
	}
}
