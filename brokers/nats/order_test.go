package nats_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

const accounts = 20

// A bank is a service that orders payments by account. A payment's body is its number.
type bank struct {
	*service
	*harness
	t       *testing.T
	server  *servers.NATS
	records store.Driver
	sent    int
}

// A branch is an instance of a bank, with links to the store and the broker that can be cut.
type branch struct {
	*instance
	health *consumer.Health
	driver *faulty.Driver
	proxy  *servers.Proxy
	ran    atomic.Int32
}

func newBank(t *testing.T, server *servers.NATS, changes ...func(*jetstream.StreamConfig)) *bank {
	b := &bank{service: newService(t), harness: newHarness(t, server.URL, changes...), t: t, server: server, records: memory.NewDriver()}
	b.config.OrderBy = consumer.Header("Account")
	return b
}

// open starts an instance whose store shares its records with the others'.
func (b *bank) open(shards int, try func(context.Context, *consumer.Message) error) *branch {
	br := &branch{health: new(consumer.Health), driver: faulty.Wrap(b.records), proxy: testenv.Proxy(b.t, b.server.Addr)}
	keys := store.New(br.driver, store.Options{Logger: quiet})
	b.t.Cleanup(func() { assert.NoError(b.t, keys.Close()) })
	conn := connect(b.t, br.proxy.Via(b.url), natsgo.ErrorHandler(func(*natsgo.Conn, *natsgo.Subscription, error) {}))
	b.store, b.config.Health = keys, br.health
	br.instance = b.start(nats.NewSource(conn, nats.Config{Stream: "PAY", Shards: shards}), func(ctx context.Context, m *consumer.Message) error {
		br.ran.Add(1)
		return try(ctx, m)
	})
	b.t.Cleanup(func() { br.driver.Down.Store(false); br.proxy.Restore() })
	return br
}

func (b *bank) pay(count int) {
	for range count {
		b.Publish(b.t, consumer.Message{Body: []byte(strconv.Itoa(b.sent)), Headers: consumer.Headers{{Name: "Account", Value: strconv.Itoa(b.sent % accounts)}}})
		b.sent++
	}
}

// awaitAll returns the payments in the order of their first effects, once each has had one.
func (b *bank) awaitAll() (firsts []int, repeats int) {
	b.t.Helper()
	require.EventuallyWithT(b.t, func(c *assert.CollectT) {
		effects := b.await(0)
		firsts = nil
		for _, body := range effects {
			if n, _ := strconv.Atoi(body); !slices.Contains(firsts, n) {
				firsts = append(firsts, n)
			}
		}
		repeats = len(effects) - len(firsts)
		assert.Equal(c, b.sent, len(firsts), b.seen)
	}, patience, poll)
	return firsts, repeats
}

func (b *bank) requireOrder() (repeats int) {
	b.t.Helper()
	firsts, repeats := b.awaitAll()
	next := map[int]int{}
	for _, n := range firsts {
		require.Equal(b.t, next[n%accounts], n/accounts, "payment %d is out of its account's order", n)
		next[n%accounts]++
	}
	require.NotRegexp(b.t, "order is not held|dropped", b.seen.String())
	return repeats
}

// awaitOwner returns the one branch that isn't standing by, and the others.
func (b *bank) awaitOwner(branches ...*branch) (owner *branch, standbys []*branch) {
	b.t.Helper()
	require.Eventually(b.t, func() bool {
		owner, standbys = nil, nil
		for _, br := range branches {
			if br.health.StandingBy() == "" {
				owner = br
			} else if br.health.Err() == nil {
				standbys = append(standbys, br)
			}
		}
		return owner != nil && len(standbys) == len(branches)-1
	}, patience, poll)
	return owner, standbys
}

// slowly takes longer over some payments, so that later ones would overtake them.
func slowly(_ context.Context, m *consumer.Message) error {
	if m.Position.Offset%7 == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

func denyReset(o *server.Options) {
	o.NoAuthUser = "app"
	o.Users = []*server.User{{Username: "app", Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"$JS.API.CONSUMER.RESET.>"}}}}}
}

func TestOrderHoldsAsOwnersStopAndDie(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		server    func(*server.Options)
		retention jetstream.RetentionPolicy
	}{
		"limits":     {func(*server.Options) {}, jetstream.LimitsPolicy},
		"work queue": {func(*server.Options) {}, jetstream.WorkQueuePolicy},
		"no reset":   {denyReset, jetstream.LimitsPolicy},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBank(t, testenv.StartNATS(t, c.server), func(s *jetstream.StreamConfig) { s.Retention = c.retention })
			b.config.Lease, b.config.Concurrency = 2*time.Second, 2
			owner, standbys := b.awaitOwner(b.open(0, slowly), b.open(0, slowly), b.open(0, slowly))
			b.pay(300)
			require.NoError(t, owner.stop())

			owner, _ = b.awaitOwner(standbys...)
			b.pay(300)
			owner.proxy.DropReplies()
			owner.driver.Down.Store(true)
			b.pay(300)
			b.requireOrder()
		})
	}
}

func TestOrderHoldsWhenDeliveriesAreLostInTransit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		server  func(*server.Options)
		ackWait time.Duration
	}{
		"a reset brings them at once": {func(*server.Options) {}, time.Hour},
		"they are awaited":            {denyReset, 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBank(t, testenv.StartNATS(t, c.server))
			b.createDurable(t, jetstream.ConsumerConfig{AckWait: c.ackWait, FilterSubject: "pay.>"})
			b.config.Lease = 4 * time.Second
			only := b.open(0, slowly)
			b.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return info.NumWaiting > 0 })
			// A pull of an earlier owner takes some payments, and never answers for them.
			thief, err := b.stream.Consumer(t.Context(), "billing")
			require.NoError(t, err)
			for stolen := 0; stolen == 0; {
				batch, err := thief.Fetch(3, jetstream.FetchMaxWait(time.Second))
				require.NoError(t, err)
				b.pay(100)
				for range batch.Messages() {
					stolen++
				}
			}
			b.pay(100)
			b.requireOrder()
			assert.NoError(t, only.stop())
		})
	}
}

func TestAnOwnerThatWaitsLongForAckWaitSaysSo(t *testing.T) {
	t.Parallel()
	b := newBank(t, testenv.StartNATS(t))
	b.createDurable(t, jetstream.ConsumerConfig{AckWait: time.Hour})
	b.pay(2)
	earlier, err := b.stream.Consumer(t.Context(), "billing")
	require.NoError(t, err)
	held, err := earlier.Next()
	require.NoError(t, err)

	b.config.Lease = time.Second
	b.start(b.source(t), succeed)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, b.config.Health.Err(), "waits for 1 unacknowledged")
	}, patience, poll)
	require.Empty(t, b.await(0))
	require.NoError(t, held.Nak())
	b.requireOrder()
	require.Eventually(t, func() bool { return b.config.Health.Err() == nil }, patience, poll)
}

func TestASlowHandlerHoldsUpOnlyItsLaneWhenItsOwnerStops(t *testing.T) {
	t.Parallel()
	b := newBank(t, testenv.StartNATS(t))
	b.config.ShutdownTimeout = patience
	wait, open := gate()
	first := b.open(0, func(ctx context.Context, m *consumer.Message) error {
		if string(m.Body) == "0" {
			return wait(ctx, m)
		}
		return nil
	})
	b.pay(accounts)
	b.await(accounts - 1)
	b.awaitOwner(first, b.open(0, succeed))
	first.cancel()
	b.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return info.NumRedelivered > 0 })
	b.pay(accounts)
	b.await(2 * (accounts - 1))
	open()
	assert.Zero(t, b.requireOrder())
}

func TestAnOwnerThatLosesTheBrokerStepsDown(t *testing.T) {
	t.Parallel()
	b := newBank(t, testenv.StartNATS(t))
	b.config.Lease = 2 * time.Second
	owner, standbys := b.awaitOwner(b.open(0, slowly), b.open(0, slowly))
	owner.proxy.Cut()
	b.pay(100)
	b.requireOrder()
	assert.Error(t, owner.health.Err())

	owner.proxy.Restore()
	b.awaitOwner(owner, standbys[0])
}

func TestARestartWithAStoreInMemoryRepeatsNothingThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	b := newBank(t, testenv.StartNATS(t))
	b.config.ShutdownTimeout = time.Millisecond
	stuck, _ := gate()
	b.pay(2 * accounts)
	in := b.start(b.source(t), func(ctx context.Context, m *consumer.Message) error {
		if string(m.Body) == "0" {
			return stuck(ctx, m)
		}
		return nil
	})
	b.await(2*accounts - 2)
	require.NoError(t, in.stop())

	b.store = newService(t).store
	b.start(b.source(t), succeed)
	assert.Zero(t, b.requireOrder())
}

// payUntil keeps paying until the log has the text.
func (b *bank) payUntil(text string) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); !strings.Contains(b.seen.String(), text); time.Sleep(poll) {
		require.True(b.t, time.Now().Before(deadline), b.seen)
		b.pay(3)
	}
}

func TestAReaderThatKnowsNoOwnerIsSharedWithUntilItGoes(t *testing.T) {
	t.Parallel()
	b := newBank(t, testenv.StartNATS(t))
	b.config.Lease = 2 * time.Second
	owner := b.open(0, slowly)
	b.config.OrderBy = nil
	stranger := b.open(0, slowly)
	b.payUntil("order is not held")
	for ran := owner.ran.Load(); owner.ran.Load() == ran; {
		b.pay(accounts)
	}
	require.NoError(t, owner.health.Err(), "a deploy waits for readiness")
	require.NoError(t, stranger.stop())
	b.awaitLog("order is held again")
	b.pay(accounts)
	b.awaitAll()
}

func TestInstancesWithStoresOfTheirOwnKeepMoving(t *testing.T) {
	t.Parallel()
	b := newBank(t, testenv.StartNATS(t))
	for range 2 {
		b.store = newService(t).store
		b.start(b.source(t), slowly)
	}
	b.payUntil("order is not held")
	b.pay(100)
	_, repeats := b.awaitAll()
	assert.Zero(t, repeats)
}

func TestShardsAreSharedOutAndMove(t *testing.T) {
	t.Parallel()
	b := newBank(t, testenv.StartNATS(t))
	b.config.Lease = 2 * time.Second
	branches := []*branch{b.open(4, slowly), b.open(4, slowly), b.open(4, slowly)}
	for deadline := time.Now().Add(patience); slices.ContainsFunc(branches, func(br *branch) bool { return br.ran.Load() < accounts }); {
		require.True(t, time.Now().Before(deadline), "an instance got no work")
		b.pay(accounts)
		time.Sleep(poll)
	}
	require.NoError(t, branches[0].stop())
	b.pay(200)
	branches[1].proxy.Cut()
	branches[1].driver.Down.Store(true)
	b.pay(200)
	b.requireOrder()
}

func TestTheNumberOfShardsChangesInARollingDeploy(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			b := newBank(t, testenv.StartNATS(t), func(s *jetstream.StreamConfig) { s.Retention = retention })
			b.config.Concurrency = 2
			old := b.open(0, slowly)
			for _, shards := range []int{3, 2, 0} {
				b.pay(200)
				next := b.open(shards, slowly)
				b.pay(100)
				require.NoError(t, old.stop())
				old = next
			}
			b.pay(100)
			assert.Zero(t, b.requireOrder())
		})
	}
}

func TestNewShardsStartWhereTheOldDurableHadFinished(t *testing.T) {
	t.Parallel()
	b := newBank(t, testenv.StartNATS(t))
	b.pay(accounts)
	b.createDurable(t, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverNewPolicy, FilterSubject: "pay.>"})
	var mu sync.Mutex
	var keys []store.ID
	for round, shards := range []int{0, 3, 0} {
		br := b.open(shards, func(_ context.Context, m *consumer.Message) error {
			mu.Lock()
			defer mu.Unlock()
			keys = append(keys, m.ID)
			return nil
		})
		b.pay(accounts)
		b.await((round + 1) * accounts)
		require.NoError(t, br.stop())
		// Keys that have expired can't hide a message that comes again.
		for _, id := range keys {
			require.NoError(t, b.store.Forget(t.Context(), id))
		}
	}
	assert.Len(t, b.await(0), 3*accounts)
	assert.NotContains(t, b.await(0), "0")
}

func TestWhatAnEarlierStreamHadSettledSkipsNothingInItsSuccessor(t *testing.T) {
	t.Parallel()
	b := newBank(t, testenv.StartNATS(t))
	br := b.open(0, succeed)
	b.pay(accounts)
	b.awaitDurable(t, settled)
	require.NoError(t, br.stop())

	sub := subscription()
	sub.OrderBy, sub.Store, sub.SharedKeys = b.config.OrderBy, b.store, true
	source := nats.NewSource(b.js.Conn(), nats.Config{Stream: "PAY", Shards: 2})
	standby, err := source.Open(t.Context(), sub)
	require.NoError(t, err)
	require.NoError(t, b.js.DeleteStream(t.Context(), "PAY"))
	b.harness = newHarness(t, b.url)
	_, err = source.Open(t.Context(), sub)
	require.NoError(t, err)

	b.pay(accounts)
	(&tally{bytes: 1 << 20}).run(t, standby, accounts)
}

func TestShardsThatCannotBeHadAreRefusedByName(t *testing.T) {
	t.Parallel()
	for cause, c := range map[string]struct {
		stream  func(*jetstream.StreamConfig)
		shards  int
		orderBy consumer.Selector
	}{
		`"PAY" has work-queue retention`: {func(s *jetstream.StreamConfig) { s.Retention = jetstream.WorkQueuePolicy }, 2, consumer.BySubject},
		`"PAY" has MaxConsumers 2`:       {func(s *jetstream.StreamConfig) { s.MaxConsumers = 2 }, 3, consumer.BySubject},
		"OrderBy":                        {func(*jetstream.StreamConfig) {}, 2, nil},
		"give 0 to 64":                   {func(*jetstream.StreamConfig) {}, 65, consumer.BySubject},
	} {
		h, sub := newHarness(t, testenv.NATS(t), c.stream), subscription()
		sub.OrderBy, sub.Store = c.orderBy, newService(t).store
		source := nats.NewSource(h.js.Conn(), nats.Config{Stream: "PAY", Shards: c.shards})
		require.ErrorContains(t, store.Failed(source.Check(t.Context(), sub)), cause)
		_, err := source.Open(t.Context(), sub)
		require.ErrorContains(t, err, cause)
		assert.Equal(t, []string{"PAY"}, h.streamNames(t))
	}
}

func TestAnotherOrderByNeedsAnotherNumberOfShards(t *testing.T) {
	t.Parallel()
	b := newBank(t, testenv.StartNATS(t))
	br := b.open(2, succeed)
	b.pay(accounts)
	b.requireOrder()
	require.NoError(t, br.stop())

	open := func(shards int, orderBy consumer.Selector) error {
		sub := subscription()
		sub.OrderBy, sub.Store = orderBy, b.store
		_, err := nats.NewSource(b.js.Conn(), nats.Config{Stream: "PAY", Shards: shards}).Open(t.Context(), sub)
		return err
	}
	assert.NoError(t, open(2, consumer.Header("account")))
	assert.ErrorContains(t, open(2, consumer.BySubject), "change Config.Shards together with OrderBy")
	assert.NoError(t, open(3, consumer.BySubject))
}

func TestCheckNamesTheOwners(t *testing.T) {
	t.Parallel()
	b := newBank(t, testenv.StartNATS(t))
	b.open(2, succeed)
	sub := subscription()
	sub.Store = b.store
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		findings := fmt.Sprint(nats.NewSource(b.js.Conn(), nats.Config{Stream: "PAY"}).Check(t.Context(), sub))
		assert.Regexp(c, `owner of PAY/billing_shard1of2: \S*:\d+.*owner of PAY/billing_shard2of2: \S*:\d+`, findings)
	}, patience, poll)
}
