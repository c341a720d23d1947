package open_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

func TestEveryKindOfURLOpensAWorkingStore(t *testing.T) {
	for name, url := range map[string]func(*testing.T) string{
		"memory":   func(*testing.T) string { return " Memory:\n" },
		"sqlite":   func(t *testing.T) string { return "sqlite:" + filepath.Join(t.TempDir(), "my keys.db") },
		"sqlite//": func(t *testing.T) string { return "sqlite://" + filepath.Join(t.TempDir(), "keys.db") },
		"nats":     func(t *testing.T) string { return testenv.NATS(t) + "/?bucket=keys" },
		"postgres": func(t *testing.T) string {
			return strings.Replace(testenv.Postgres(t), "postgres:", "postgresql:", 1) + "&schema=inbox&table=keys"
		},
		"redis": func(t *testing.T) string { return testenv.Redis(t) + "?prefix=" + testenv.Name(t) },
		"cluster": func(t *testing.T) string {
			return "redis+cluster://" + testenv.StartRedisCluster(t).Addrs[0]
		},
		"sentinel": func(t *testing.T) string {
			s := testenv.StartRedisSentinel(t)
			return "redis+sentinel://" + s.Addrs[0] + "?master_name=" + s.MasterName
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, err := open.Store(t.Context(), url(t), open.StoreOptions{})
			require.NoError(t, err)
			assert.NoError(t, s.Verify(t.Context()))
			assert.NoError(t, s.Close())
		})
	}
}

func TestABadURLIsRefusedWithTheCureAndWithoutItsPassword(t *testing.T) {
	closed := servers.FreeAddr()
	for url, cure := range map[string]string{
		"":                                            "start the URL with",
		"mysql://app:hush@" + closed:                  "start the URL with",
		"postgres://app:hush@" + closed:               closed,
		"postgres://app:hush%zz@" + closed:            "postgres://app:xxxxx@",
		"redis://app:hush/hush@" + closed:             "percent-encode",
		"redis://app:hush?hush@" + closed:             "percent-encode",
		"redis+sentinel://:hush@" + closed:            "master_name",
		"nats://app:hush@" + closed:                   "server is running",
		"nats://app:12?hush@" + closed:                "percent-encode",
		"nats://app:hush@" + closed + "?buckett=keys": `unknown setting ["buckett"]`,
		"nats://app:hush@" + closed + "?sasl=plain":   `unknown setting ["sasl"]`,
		"nats://":        "no server",
		"memory:keys.db": "write sqlite:PATH",
	} {
		_, err := open.Store(t.Context(), url, open.StoreOptions{})
		require.ErrorContains(t, err, cure, url)
		assert.NotContains(t, err.Error(), "hush")
	}
	for url, cure := range map[string]string{
		closed:                            "start the URL with",
		"kafka://" + closed + "/payments": "may follow the host",
		"kafka://app:hush@" + closed + "?sasl=ntlm": "use plain, scram",
		"kafka://" + closed + "?sasl=plain":         "user and a password",
		"kafka://" + closed + "?ca=missing.pem":     "read the CA",
		"kafka://" + closed + "?creds=app.creds":    `unknown setting ["creds"]`,
	} {
		_, err := open.Broker(t.Context(), url, open.BrokerOptions{})
		require.ErrorContains(t, err, cure, url)
		assert.NotContains(t, err.Error(), "hush")
	}
}

func TestAnUnreachableRedisIsRefusedWithTheCure(t *testing.T) {
	t.Parallel()
	closed := servers.FreeAddr() + "?max_retries=-1"
	var group sync.WaitGroup // the client takes its time to give up
	for _, url := range []string{"redis://" + closed, "redis+cluster://" + closed, "redis+sentinel://" + closed + "&master_name=m"} {
		for _, inspect := range []bool{false, true} {
			group.Go(func() {
				_, err := open.Store(t.Context(), url, open.StoreOptions{Inspect: inspect})
				assert.ErrorContains(t, err, "check that the server is running", "Inspect is %v", inspect)
			})
		}
	}
	group.Wait()
}

func TestCancellingEndsASilentNATSHandshake(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(context.Context, string) error{
		"broker": func(ctx context.Context, url string) error {
			_, err := open.Broker(ctx, url, open.BrokerOptions{})
			return err
		},
		"store": func(ctx context.Context, url string) error {
			_, err := open.Store(ctx, url, open.StoreOptions{})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			silent, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			defer silent.Close()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			ended := make(chan error, 1)
			go func() { ended <- connect(ctx, "nats://"+silent.Addr().String()) }()
			conn, err := silent.Accept()
			require.NoError(t, err)
			defer conn.Close()
			cancel()
			require.ErrorIs(t, <-ended, context.Canceled)

			// A handshake that gets through after all leaves no connection open.
			_, err = io.WriteString(conn, "INFO {}\r\nPONG\r\n")
			require.NoError(t, err)
			require.NoError(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
			said, err := io.ReadAll(conn)
			require.NoError(t, err)
			assert.Contains(t, string(said), "CONNECT")
		})
	}
}

func TestKafkaCredentialsComeFromTheURLOrTheOptions(t *testing.T) {
	t.Parallel()
	addrs, user, password := testenv.KafkaSASL(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(testenv.Kafka(t)...))
	require.NoError(t, err)
	defer client.Close()
	topic := testenv.Name(t)
	_, err = kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, nil, topic)
	require.NoError(t, err)

	check := func(url string, security open.Security) error {
		src, err := open.Broker(t.Context(), url, open.BrokerOptions{Topics: []string{topic}, Security: security})
		require.NoError(t, err)
		defer src.Close()
		return store.Failed(src.Check(t.Context(), consumer.Subscription{Name: topic}))
	}
	list := addrs[0] + ", " + addrs[0]
	assert.NoError(t, check("kafka://"+user+":"+password+"@"+list+"?sasl=SCRAM-SHA-512", open.Security{}))
	assert.NoError(t, check("kafka://"+list, open.Security{User: user, Password: password}))
	assert.Error(t, check("kafka://"+user+":wrong@"+list, open.Security{}))
}

func TestNATSIsReachedOverTLSWithAPasswordAndReconnectsForEver(t *testing.T) {
	t.Parallel()
	https := httptest.NewTLSServer(http.NotFoundHandler()) // for its certificate
	defer https.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: https.Certificate().Raw}), 0o600))
	s := testenv.StartNATS(t, func(o *server.Options) {
		o.Username, o.Password = "app", "p@ss"
		o.TLSConfig, o.TLSTimeout, o.AuthTimeout = &tls.Config{Certificates: https.TLS.Certificates}, 60, 60
	})

	_, err := open.Broker(t.Context(), "tls://app:p%40ss@"+s.Addr, open.BrokerOptions{})
	require.ErrorContains(t, err, "certificate")
	src, err := open.Broker(t.Context(), "tls://app:p%40ss@"+s.Addr+"?ca="+ca, open.BrokerOptions{})
	require.NoError(t, err)
	defer src.Close()
	assert.Equal(t, -1, src.NATS.Opts.MaxReconnect)
}
