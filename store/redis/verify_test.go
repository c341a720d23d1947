package redis

import (
	"cmp"
	"log/slog"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

func tryNew(t *testing.T, client goredis.UniversalClient, o Options) error {
	t.Helper()
	o.Store.Logger = cmp.Or(o.Store.Logger, quiet.Logger)
	s, err := New(t.Context(), client, o)
	if err == nil {
		assert.NoError(t, s.Close())
	}
	return err
}

func TestServerThatWouldForgetIsRefusedByName(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"maxmemory-policy is volatile-lru": {"--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru"},
		"set appendonly yes":               {"--appendonly", "no"},
		"is a replica":                     {"--replicaof", "127.0.0.1", portOf(servers.FreeAddr())},
	} {
		client := connect(t, testenv.StartRedis(t, args...).URL)
		require.ErrorContains(t, tryNew(t, client, Options{}), want)
		require.NoError(t, tryNew(t, client, Options{Inspect: true}))
		assert.Zero(t, client.DBSize(t.Context()).Val())
	}
}

func portOf(addr string) string { return addr[len("127.0.0.1:"):] }

func TestOneEvictingNodeRefusesACluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartRedisCluster(t, "--maxmemory", "64mb")
	require.NoError(t, connect(t, cluster.Nodes[2].URL).ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lfu").Err())
	client := closeLater(t, goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: cluster.Addrs}))
	require.ErrorContains(t, tryNew(t, client, Options{}), "allkeys-lfu")
}

func TestHarmlessOrAcceptedSettingsPass(t *testing.T) {
	t.Parallel()
	// With no memory limit, the policy never applies.
	client := connect(t, testenv.StartRedis(t, "--maxmemory-policy", "allkeys-lru", "--appendonly", "no").URL)
	require.NoError(t, tryNew(t, client, Options{AllowNoAOF: true}))
}

func TestAccessRules(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	admin := connect(t, server.URL)
	var log strings.Builder
	as := func(user, password string, rules ...any) error {
		require.NoError(t, admin.Do(t.Context(), append([]any{"ACL", "SETUSER", user, "on", ">secret", "~semel:*"}, rules...)...).Err())
		return tryNew(t, connect(t, "redis://"+user+":"+password+"@"+server.Addr), Options{Store: store.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}})
	}
	require.NoError(t, as("least", "secret", "+eval", "+evalsha", "+time", "+get", "+set", "+del"), "INFO is optional")
	assert.Contains(t, log.String(), "nothing checks that it keeps keys")

	for _, command := range []string{"evalsha", "time", "set", "get"} {
		err := as("no"+command, "secret", "+@all", "-"+command)
		require.ErrorIs(t, err, store.ErrUnusable, command)
		require.ErrorContains(t, err, "the user needs")
	}
	err := as("least", "hunter2")
	require.ErrorIs(t, err, store.ErrUnusable)
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestUnfitArgumentsAreRefused(t *testing.T) {
	t.Parallel()
	require.ErrorContains(t, tryNew(t, nil, Options{}), "nil")
	require.ErrorContains(t, tryNew(t, closeLater(t, goredis.NewRing(&goredis.RingOptions{})), Options{}), "Ring")
	require.ErrorContains(t, tryNew(t, nil, Options{Prefix: "{app}:"}), "Options.Prefix")

	closed := goredis.NewClient(&goredis.Options{Addr: servers.FreeAddr()})
	require.NoError(t, closed.Close())
	require.ErrorIs(t, tryNew(t, closed, Options{}), store.ErrUnusable)
}
