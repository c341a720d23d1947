package console_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/console"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

const (
	patience = 2 * time.Minute
	poll     = 50 * time.Millisecond
)

var quiet = slog.New(slog.DiscardHandler)

// A shop is a JetStream server, a store, and a consumer named billing.
type shop struct {
	t      *testing.T
	server *servers.NATS
	js     jetstream.JetStream
	source *nats.Source
	link   *link
	store  *store.Store

	mu      sync.Mutex
	handled []string
}

// A link can fail reads, with an error that quotes a password.
type link struct {
	store.Driver
	down atomic.Bool
}

func (l *link) Read(ctx context.Context, ids []store.ID) ([]store.Entry, error) {
	if l.down.Load() {
		return nil, errors.New("dial postgres://app:hunter2@db/shop: connection refused")
	}
	return l.Driver.Read(ctx, ids)
}

func newShop(t *testing.T) *shop {
	s := &shop{t: t, server: testenv.StartNATS(t), link: &link{Driver: memory.NewDriver()}}
	s.store = store.New(s.link, store.Options{Logger: quiet})
	t.Cleanup(func() { assert.NoError(t, s.store.Close()) })
	conn, err := natsgo.Connect(s.server.URL, natsgo.MaxReconnects(-1), natsgo.ReconnectWait(poll), natsgo.ReconnectBufSize(-1))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	s.js, err = jetstream.New(conn)
	require.NoError(t, err)
	_, err = s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "PAY", Subjects: []string{"payments"}})
	require.NoError(t, err)
	s.source = nats.NewSource(conn, nats.Config{Subjects: []string{"payments"}})
	return s
}

// run starts the consumer. A message fails with its header Stuck for ever, and with its header Refuse until it is replayed.
func (s *shop) run() *shop {
	config := consumer.Config{Name: "billing", OrderBy: consumer.Header("Account"), Retry: retry.Policy{Attempts: retry.Unlimited}}
	handler := consumer.Lease(s.store, func(_ context.Context, m *consumer.Message) error {
		if cause := m.Headers.Get("Stuck"); cause != "" {
			return errors.New(cause)
		}
		if cause := m.Headers.Get("Refuse"); cause != "" && m.Replays == 0 {
			return retry.Permanent(errors.New(cause))
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.handled = append(s.handled, m.Key)
		return nil
	})
	ended := make(chan error)
	go func() { ended <- consumer.Run(s.t.Context(), config, s.source, handler) }()
	s.t.Cleanup(func() { assert.NoError(s.t, <-ended) })
	return s
}

// publish takes further headers as names and values.
func (s *shop) publish(key, body string, headers ...string) {
	header := natsgo.Header{"Idempotency-Key": {key}}
	for i := 0; i < len(headers); i += 2 {
		header.Set(headers[i], headers[i+1])
	}
	_, err := s.js.PublishMsg(s.t.Context(), &natsgo.Msg{Subject: "payments", Header: header, Data: []byte(body)})
	require.NoError(s.t, err)
}

// refuse makes count dead letters, with the number of each in its key and its error.
func (s *shop) refuse(count int, key, cause string) (keys []string) {
	for n := range count {
		keys = append(keys, fmt.Sprintf(key, n))
		s.publish(keys[n], fmt.Sprintf(`{"account":"acct-%d","cents":12345678901234567890}`, n), "Refuse", fmt.Sprintf(cause, n))
	}
	return keys
}

func (s *shop) awaitHandled(keys ...string) {
	s.t.Helper()
	require.EventuallyWithT(s.t, func(c *assert.CollectT) {
		s.mu.Lock()
		defer s.mu.Unlock()
		assert.ElementsMatch(c, keys, s.handled)
	}, patience, poll)
}

func (s *shop) awaitLetters(count int) {
	s.t.Helper()
	handler := s.console(console.Config{})
	require.EventuallyWithT(s.t, func(c *assert.CollectT) {
		assert.EqualValues(c, count, ask(handler, "GET", "/api/count?consumer=billing", "").object()["letters"])
	}, patience, poll)
}

// console fills in the store and the broker.
func (s *shop) console(config console.Config) http.Handler {
	config.Store, config.Broker, config.Logger = s.store, s.source, quiet
	handler, err := console.New(config)
	require.NoError(s.t, err)
	return handler
}

// An answer is the last line of a reply.
type answer struct {
	status  int
	Value   json.RawMessage
	Failure string
}

func (a answer) object() (o map[string]any) {
	_ = json.Unmarshal(a.Value, &o) // Anything else is an empty object, which fails its test.
	return o
}

// ask takes the request's headers as names and values.
func ask(handler http.Handler, method, path, body string, headers ...string) answer {
	request, response := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	handler.ServeHTTP(response, request)
	a, lines := answer{status: response.Code}, bufio.NewScanner(response.Body)
	for lines.Buffer(nil, 1<<24); lines.Scan(); {
		_ = json.Unmarshal(lines.Bytes(), &a) // A refusal may be plain text.
	}
	return a
}
