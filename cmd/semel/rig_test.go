package main_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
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

const (
	patience = time.Minute
	poll     = 50 * time.Millisecond
)

var (
	binary string
	quiet  = slog.New(slog.DiscardHandler)
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "semel-command")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "semel")
	// These tests mostly wait, so more can run at once than there are processors.
	if err := errors.Join(servers.Build("github.com/semel-go/semel/cmd/semel", binary), flag.Set("test.parallel", "6")); err != nil {
		panic(err)
	}
	m.Run()
}

// A shell runs the built command.
type shell struct {
	t     testing.TB
	env   []string
	stdin string
}

func (s shell) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), binary, args...)
	cmd.Env, cmd.Stdin = append([]string{}, s.env...), strings.NewReader(s.stdin)
	return cmd
}

func (s shell) run(args ...string) (stdout, stderr string, err error) {
	var out, diagnostics bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &diagnostics
	err = cmd.Run()
	return out.String(), diagnostics.String(), err
}

// ok returns the standard output of a command that has to succeed.
func (s shell) ok(args ...string) string {
	s.t.Helper()
	stdout, stderr, err := s.run(args...)
	require.NoError(s.t, err, "%q: %s", args, stderr)
	return stdout
}

// fails returns all the output of a command that has to fail for this cause.
func (s shell) fails(cause string, args ...string) string {
	s.t.Helper()
	stdout, stderr, err := s.run(args...)
	require.EqualError(s.t, err, "exit status 1", "%q: %s", args, stdout+stderr)
	require.Contains(s.t, stderr, cause)
	require.NotContains(s.t, stderr, "trying again for up to 2m", "a wrong setting is no outage")
	return stdout + stderr
}

type object = map[string]any

// json wants one object on each line, and nothing else.
func (s shell) json(args ...string) (objects []object) {
	s.t.Helper()
	for line := range strings.Lines(s.ok(append([]string{"--json"}, args...)...)) {
		var o object
		require.NoError(s.t, json.Unmarshal([]byte(line), &o), line)
		objects = append(objects, o)
	}
	return objects
}

// column returns one field of each object that the command prints.
func (s shell) column(field string, args ...string) (values []string) {
	s.t.Helper()
	for _, o := range s.json(args...) {
		values = append(values, fmt.Sprint(o[field]))
	}
	return values
}

// await repeats a command until it succeeds and prints want.
func (s shell) await(want string, args ...string) {
	s.t.Helper()
	require.EventuallyWithT(s.t, func(c *assert.CollectT) {
		stdout, stderr, err := s.run(args...)
		require.NoError(c, err, stderr)
		assert.Regexp(c, want, stdout)
	}, patience, poll)
}

// A broker has one topic.
type broker struct {
	url, topic string
	publish    func(key, body string)
}

var brokers = map[string]func(testing.TB) broker{"nats": newNATS, "kafka": newKafka}

func newNATS(t testing.TB) broker {
	b := broker{url: testenv.NATS(t), topic: "payments"}
	conn, err := nats.Connect(b.url)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "PAY", Subjects: []string{b.topic}})
	require.NoError(t, err)
	b.publish = func(key, body string) {
		_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: b.topic, Data: []byte(body), Header: nats.Header{"Idempotency-Key": {key}}})
		require.NoError(t, err)
	}
	return b
}

func newKafka(t testing.TB) broker {
	addrs := testenv.Kafka(t)
	b := broker{url: "kafka://" + strings.Join(addrs, ","), topic: testenv.Name(t)}
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	_, err = kadm.NewClient(client).CreateTopic(t.Context(), 1, -1, nil, b.topic)
	require.NoError(t, err)
	b.publish = func(key, body string) {
		record := &kgo.Record{Topic: b.topic, Value: []byte(body), Headers: []kgo.RecordHeader{{Key: "Idempotency-Key", Value: []byte(key)}}}
		require.NoError(t, client.ProduceSync(t.Context(), record).FirstErr())
	}
	return b
}

func (b broker) source(t testing.TB) *open.Source {
	source, err := open.Broker(t.Context(), b.url, open.BrokerOptions{Topics: []string{b.topic}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, source.Close()) })
	return source
}

func sqliteURL(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "semel.db") }

func openStore(t testing.TB, url string) *open.Backend {
	s, err := open.Store(t.Context(), url, open.StoreOptions{Store: store.Options{Logger: quiet, PurgeEvery: -1}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// A service is a running consumer, and a shell whose environment names it.
type service struct {
	shell
	name string

	mu      sync.Mutex
	effects []string
}

// startService runs a consumer whose handler has an effect whenever try returns nil.
func startService(t *testing.T, b broker, storeURL string, try func(*consumer.Message) error) *service {
	v := &service{name: testenv.Name(t)}
	v.shell = shell{t: t, env: []string{"SEMEL_STORE=" + storeURL, "SEMEL_BROKER=" + b.url, "SEMEL_NAME=" + v.name}}
	source, handler := b.source(t), consumer.Lease(openStore(t, storeURL), func(_ context.Context, m *consumer.Message) error {
		err := try(m)
		if err == nil {
			v.mu.Lock()
			defer v.mu.Unlock()
			v.effects = append(v.effects, string(m.Body))
		}
		return err
	})
	ended := make(chan error)
	go func() { ended <- consumer.Run(t.Context(), consumer.Config{Name: v.name}, source, handler) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	return v
}

// awaitEffect returns all the effects, once body is among them.
func (v *service) awaitEffect(body string) (effects []string) {
	v.t.Helper()
	require.Eventually(v.t, func() bool {
		v.mu.Lock()
		defer v.mu.Unlock()
		effects = slices.Clone(v.effects)
		return slices.Contains(effects, body)
	}, patience, poll)
	return effects
}
