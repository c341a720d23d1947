package nats_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

// requireRefusal wants both Check and Open to name the cause, and to create nothing.
func (h *harness) requireRefusal(t *testing.T, source *nats.Source, cause string) {
	t.Helper()
	before := h.streamNames(t)
	require.ErrorContains(t, store.Failed(source.Check(t.Context(), subscription())), cause)
	_, err := source.Open(t.Context(), subscription())
	require.ErrorContains(t, err, cause)
	assert.ElementsMatch(t, before, h.streamNames(t))
}

func TestWrongConfigurationIsRefusedWithItsCure(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t))
	_, err := h.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "WIDE", Subjects: []string{"wide.>"}})
	require.NoError(t, err)
	pay := []string{"pay.in"}
	for cause, config := range map[string]nats.Config{
		`no stream holds subject "typo"`: {Subjects: []string{"pay.in", "typo"}},
		"correct Config.Stream":          {Stream: "TYPO"},
		`not "wide.in"`:                  {Stream: "PAY", Subjects: []string{"wide.in"}},
		`streams ["PAY" "WIDE"]`:         {Subjects: []string{"*.in"}},
		"is not a subject":               {Subjects: []string{"pay.a, pay.b"}},
		"keep the wider one":             {Subjects: []string{"pay.*", "pay.in"}},
		"Config.Domain":                  {Subjects: pay, Domain: "elsewhere"},
		"with no wildcard":               {Subjects: pay, DeadLetterPrefix: "dead.*"},
		`stream "WIDE" would take the dead letters on "wide.billing.>": set Config.DeadLetterPrefix`: {Subjects: pay, DeadLetterPrefix: "wide"},
	} {
		h.requireRefusal(t, nats.NewSource(h.js.Conn(), config), cause)
	}
	h.requireRefusal(t, nats.NewSource(nil, nats.Config{}), "nats.Connect")
	closed := connect(t, h.url)
	closed.Close()
	h.requireRefusal(t, nats.NewSource(closed, nats.Config{}), "keep it open")

	_, err = nats.NewSource(h.js.Conn(), nats.Config{}).Open(t.Context(), subscription())
	assert.ErrorContains(t, err, "set Config.Subjects")
}

func TestServerWithoutJetStreamOrOutOfReachIsNamed(t *testing.T) {
	t.Parallel()
	s := testenv.StartNATS(t, func(o *server.Options) { o.JetStream = false })
	source := nats.NewSource(connect(t, s.URL), nats.Config{Stream: "PAY"})
	_, err := source.Open(t.Context(), subscription())
	require.ErrorContains(t, err, "-js")

	require.NoError(t, s.Stop())
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = source.Open(ctx, subscription())
	assert.ErrorContains(t, err, "can't be reached")
}

func TestDurableThatCouldDropMessagesIsRefusedByName(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t))
	for cause, config := range map[string]jetstream.ConsumerConfig{
		"MaxDeliver is 3": {MaxDeliver: 3},
		"AckAll":          {AckPolicy: jetstream.AckAllPolicy},
		"AckNone":         {AckPolicy: jetstream.AckNonePolicy},
		"HeadersOnly":     {HeadersOnly: true},
		"DeliverSubject":  {DeliverSubject: "pushed"},
		"PriorityPolicy":  {PriorityPolicy: jetstream.PriorityPolicyPinned, PriorityGroups: []string{"g"}},
		"FilterSubjects":  {FilterSubject: "pay.other"},
	} {
		h.createDurable(t, config)
		h.requireRefusal(t, h.source(t), cause)
		require.NoError(t, h.stream.DeleteConsumer(t.Context(), "billing"))
	}
}

func TestDeadLetterStreamThatCouldLoseLettersIsRefused(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t))
	_, err := h.js.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: "SEMEL_DEAD_billing", Subjects: []string{"dead.>"}, MaxAge: time.Hour, Storage: jetstream.MemoryStorage,
	})
	require.NoError(t, err)
	h.requireRefusal(t, h.source(t), "Retention WorkQueue, Storage File, no MaxAge, Discard New")
}

func TestAccountLimitsAreMetOrExplained(t *testing.T) {
	t.Parallel()
	s := testenv.StartNATS(t, func(o *server.Options) { o.JetStreamLimits.MaxAckPending, o.JetStreamLimits.MaxRequestBatch = 7, 3 })
	h := newHarness(t, s.URL)
	limits := map[string]server.JetStreamAccountLimits{"": {MaxMemory: -1, MaxStore: -1, MaxStreams: 1, MaxConsumers: -1}}
	require.NoError(t, s.Server.GlobalAccount().UpdateJetStreamLimits(limits))
	_, err := h.source(t).Open(t.Context(), subscription())
	require.ErrorContains(t, err, "nats stream add SEMEL_DEAD_billing --subjects '_SEMEL.billing.>'")

	bodies, v := h.publishRange(t, 0, 50), newService(t)
	v.config.DeadLetter = consumer.Halt
	v.start(h.source(t), succeed)
	assert.Equal(t, bodies, v.await(50))
}

func TestCheckPassesAndCreatesNothing(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t))
	findings := h.source(t).Check(t.Context(), subscription())
	require.Len(t, findings, 4)
	require.NoError(t, store.Failed(findings))
	assert.Equal(t, []string{"PAY"}, h.streamNames(t))
	_, err := h.stream.Consumer(t.Context(), "billing")
	assert.ErrorIs(t, err, jetstream.ErrConsumerNotFound)
}

func TestAckWaitFollowsTheLeaseUntilSomeoneElseSetsIt(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t), func(c *jetstream.StreamConfig) { c.MaxAge = time.Hour })
	open := func(lease time.Duration) jetstream.ConsumerConfig {
		sub := subscription()
		sub.Lease = lease
		feed, err := h.source(t).Open(t.Context(), sub)
		require.NoError(t, err)
		assert.Equal(t, 3*time.Hour, feed.Info().Horizon)
		require.NoError(t, feed.Close())
		return h.awaitDurable(t, settled).Config
	}
	config := open(5 * time.Second)
	assert.Equal(t, 5*time.Second, config.AckWait)
	assert.Equal(t, 16*subscription().MaxInFlight, config.MaxAckPending)
	config = open(7 * time.Second)
	assert.Equal(t, 7*time.Second, config.AckWait)

	config.AckWait = time.Minute
	_, err := h.stream.UpdateConsumer(t.Context(), config)
	require.NoError(t, err)
	assert.Equal(t, config, open(time.Second))
}

func TestSeveralSubjectsAreReadAndNoOthers(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t), func(c *jetstream.StreamConfig) { c.Retention = jetstream.WorkQueuePolicy })
	for _, subject := range []string{"pay.other", "pay.in", "pay.eu.out"} {
		h.Publish(t, consumer.Message{Topic: subject, Body: []byte(subject)})
	}
	v := newService(t)
	in := v.start(nats.NewSource(h.js.Conn(), nats.Config{Subjects: []string{"pay.in", " pay.*.out", "pay.in"}}), succeed)
	h.awaitDurable(t, settled)
	require.NoError(t, in.stop())
	assert.ElementsMatch(t, []string{"pay.in", "pay.eu.out"}, v.await(2))
}

func TestUnfilteredDurableInADomainServesTheStreamsSubjects(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.StartNATS(t, func(o *server.Options) { o.JetStreamDomain = "hub" }).URL)
	_, err := h.stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "billing:v2"})
	require.NoError(t, err)
	bodies, v := h.publishRange(t, 0, 3), newService(t)
	v.config.Name = "billing:v2"
	v.start(nats.NewSource(h.js.Conn(), nats.Config{Subjects: []string{"pay.>"}, Domain: "hub"}), succeed)
	assert.Equal(t, bodies, v.await(3))
	info, err := h.stream.Info(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 1, info.State.Consumers)
}

func TestTheDocumentedPermissionsSuffice(t *testing.T) {
	t.Parallel()
	const dead = ".SEMEL_DEAD_billing"
	user := func(name string, calls ...string) *server.User {
		allowed := []string{"_SEMEL.billing.>"}
		if name == "consumer" {
			allowed = append(allowed, "$JS.ACK.>")
		}
		for _, call := range append(calls, "INFO", "STREAM.NAMES", "STREAM.INFO"+dead, "STREAM.MSG.GET"+dead, "STREAM.PURGE"+dead) {
			allowed = append(allowed, "$JS.API."+call)
		}
		return &server.User{Username: name, Password: name, Permissions: &server.Permissions{Publish: &server.SubjectPermission{Allow: allowed}}}
	}
	s := testenv.StartNATS(t, func(o *server.Options) {
		o.NoAuthUser, o.MaxPayload = "admin", 4096
		o.Users = []*server.User{
			{Username: "admin"},
			user("consumer", "STREAM.INFO.PAY", "STREAM.CREATE"+dead, "CONSUMER.INFO.>", "CONSUMER.CREATE.>", "CONSUMER.MSG.NEXT.>"),
			user("operator", "DIRECT.GET"+dead, "STREAM.MSG.DELETE"+dead, "CONSUMER.NAMES"+dead),
		}
	})
	as := func(name string) *nats.Source {
		return nats.NewSource(connect(t, "nats://"+name+":"+name+"@"+s.Addr), nats.Config{Subjects: []string{"pay.in"}})
	}
	h, v := newHarness(t, s.URL), newService(t)
	h.Publish(t, consumer.Message{Body: []byte("small")}, consumer.Message{Body: make([]byte, h.MaxBodySize())})
	in := v.start(as("consumer"), failUntilReplayed)
	h.awaitLetters(t, "billing", 2)

	lettersAlone := nats.NewSource(connect(t, "nats://operator:operator@"+s.Addr), nats.Config{})
	require.NoError(t, store.Failed(lettersAlone.Check(t.Context(), subscription())))

	letters, err := as("operator").DeadLetters(t.Context(), "billing")
	require.NoError(t, err)
	for l, err := range letters.List(t.Context()) {
		require.NoError(t, err)
		require.NoError(t, letters.Replay(t.Context(), []*consumer.Letter{l}))
	}
	h.awaitEmptyLetterStream(t)
	assert.Len(t, v.await(2), 2)
	assert.NoError(t, in.stop())
}
