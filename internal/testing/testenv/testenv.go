// Package testenv gives tests real servers.
//
// Under a bare `go test`, a test that needs an installed server is skipped. Under `make test`
// it runs, and a missing server is a failure. NATS is embedded, so it is always there.
package testenv

import (
	"context"
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/servers"
)

var notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)

// Name returns a new name that is valid for a topic, subject, stream, bucket or table.
func Name(t testing.TB) string {
	const longest = 24
	name := notAlphanumeric.ReplaceAllString(strings.ToLower(t.Name()), "_")
	return name[:min(len(name), longest)] + "_" + strings.ToLower(rand.Text()[:10])
}

// RequireServers skips the test unless it may start installed servers.
func RequireServers(t testing.TB) {
	t.Helper()
	if os.Getenv(servers.EnvRequired) == "" {
		t.Skipf("needs real servers: run `make test`, or set %s=1", servers.EnvRequired)
	}
}

// Program returns the path of the first of these programs that is installed. `make deps` installs it.
func Program(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	RequireServers(t)
	t.Fatalf("%s is not installed: run `make deps`", names[0])
	return ""
}

func shared(t testing.TB, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		if os.Getenv(servers.EnvRequired) != "" {
			t.Fatalf("%s names no server", variable)
		}
		t.Skipf("needs a real server: run `make test`, or set %s", variable)
	}
	return value
}

// Postgres returns the URL of an empty database on the shared server, dropped after the test.
func Postgres(t testing.TB) string {
	t.Helper()
	return database(t, shared(t, servers.EnvPostgres))
}

// PgBouncer is Postgres through PgBouncer in transaction mode.
func PgBouncer(t testing.TB) string {
	t.Helper()
	return database(t, shared(t, servers.EnvPgBouncer))
}

func database(t testing.TB, serverURL string) string {
	t.Helper()
	name := Name(t)
	url, err := servers.CreateDatabase(t.Context(), serverURL, name)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, servers.DropDatabase(context.Background(), serverURL, name)) })
	return url
}

// Redis returns the URL of the shared server. Use a prefix from Name.
func Redis(t testing.TB) string {
	t.Helper()
	return shared(t, servers.EnvRedis)
}

// Kafka returns the addresses of the shared broker. Use topics and groups from Name.
func Kafka(t testing.TB) []string {
	t.Helper()
	return strings.Split(shared(t, servers.EnvKafka), ",")
}

// KafkaSASL returns the shared broker's SASL listener, and an account that it knows under
// PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
func KafkaSASL(t testing.TB) (addrs []string, user, password string) {
	t.Helper()
	return strings.Split(shared(t, servers.EnvKafkaSASL), ","), servers.KafkaUser, servers.KafkaPassword
}

// NATS returns the URL of a private embedded JetStream server.
func NATS(t testing.TB) string {
	t.Helper()
	return StartNATS(t).URL
}

// StartNATS starts a private embedded JetStream server.
func StartNATS(t testing.TB, configure ...func(*server.Options)) *servers.NATS {
	t.Helper()
	s, err := servers.StartNATS(configure...)
	return closeAfter(t, s, err)
}

// StartNATSCluster starts three private embedded JetStream servers.
func StartNATSCluster(t testing.TB, configure ...func(*server.Options)) *servers.NATSCluster {
	t.Helper()
	s, err := servers.StartNATSCluster(configure...)
	return closeAfter(t, s, err)
}

// StartPostgres starts a private server, with settings given as "name=value".
func StartPostgres(t testing.TB, settings ...string) *servers.Postgres {
	t.Helper()
	RequireServers(t)
	s, err := servers.StartPostgres(settings...)
	return closeAfter(t, s, err)
}

// StartPostgresStandby starts a standby of a private server.
func StartPostgresStandby(t testing.TB, primary *servers.Postgres) *servers.PostgresStandby {
	t.Helper()
	s, err := primary.StartStandby()
	return closeAfter(t, s, err)
}

// StartRedis starts a private server, with arguments such as "--maxmemory", "2mb".
func StartRedis(t testing.TB, args ...string) *servers.Redis {
	t.Helper()
	RequireServers(t)
	s, err := servers.StartRedis(args...)
	return closeAfter(t, s, err)
}

// StartRedisCluster starts a private cluster of three masters.
func StartRedisCluster(t testing.TB, args ...string) *servers.RedisCluster {
	t.Helper()
	RequireServers(t)
	s, err := servers.StartRedisCluster(args...)
	return closeAfter(t, s, err)
}

// StartRedisSentinel starts a private master, replica and Sentinel.
func StartRedisSentinel(t testing.TB) *servers.RedisSentinel {
	t.Helper()
	RequireServers(t)
	s, err := servers.StartRedisSentinel()
	return closeAfter(t, s, err)
}

// StartKafka starts a private broker, with settings given as "name=value". It takes some
// seconds of processor time, so prefer Kafka.
func StartKafka(t testing.TB, settings ...string) *servers.Kafka {
	t.Helper()
	RequireServers(t)
	s, err := servers.StartKafka(settings...)
	return closeAfter(t, s, err)
}

// StartKafkaCluster starts three Kafka nodes of the test's own.
func StartKafkaCluster(t testing.TB) *servers.KafkaCluster {
	t.Helper()
	RequireServers(t)
	s, err := servers.StartKafkaCluster()
	return closeAfter(t, s, err)
}

// Proxy starts a fault proxy in front of the address.
func Proxy(t testing.TB, addr string) *servers.Proxy {
	t.Helper()
	s, err := servers.StartProxy(addr)
	return closeAfter(t, s, err)
}

func closeAfter[T io.Closer](t testing.TB, s T, err error) T {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}
