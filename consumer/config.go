package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// Config configures [Run]. Name is required, and every other zero value is the
// safe default.
type Config struct {
	// Name identifies the consumer to the broker and the store. Instances with
	// one name share the work; a new name starts with no history.
	Name string

	// Filter, if set, sees each message before it is identified, and must not change it. One
	// for which it returns false is acknowledged, and nothing is stored. See also [Route].
	Filter func(m *Message) bool

	// Key reads the idempotency key; see [Header] and [Field]. A message for which
	// it fails is a dead letter. The default is described at [Identity].
	Key Selector
	// Scope replaces the topic as the space in which keys are unique.
	Scope Selector
	// Tenant divides that space further.
	Tenant Selector
	// Fingerprint says what counts when two payloads under one key are compared.
	Fingerprint store.Fingerprinting
	// OrderBy reads the ordering key. Messages that share one run in turn. The
	// default is Kafka's record key or the NATS subject, which also serves for a
	// message on which OrderBy fails. See [Field], [ByPartition] and [Unordered].
	OrderBy Selector
	// Park keeps that order past a dead letter. A message that fails for good closes its lane,
	// and later ones with its ordering key become letters without running. One replay runs
	// them all in order. It needs the broker's own dead letters.
	Park bool

	// Retry says how often, and how soon, a failed message is tried again.
	Retry retry.Policy
	// NoOutageRule makes every failure spend an attempt, but for retry.Outage. By default,
	// when three lanes fail with no success, the consumer pauses and probes instead.
	NoOutageRule bool
	// Timeout ends the handler's context, counted from its start. The default is a minute.
	Timeout time.Duration
	// DeadLetter takes the messages that can't be handled. The default keeps them
	// on the broker, under Name. See also [Halt].
	DeadLetter Sink

	// Lease is how soon the store and the broker give up on an instance that has
	// gone silent. The default is the store's, 30 seconds.
	Lease time.Duration
	// Retention is the least time for which a done key is remembered. The default
	// is the store's 7 days, or as long as the broker could deliver the message
	// again if that is longer. It can't be shorter than all the retries take.
	Retention time.Duration

	// Concurrency is how many handlers run at once. The default is 64.
	// Transactions are also limited by the store's pool.
	Concurrency int
	// Rate limits how many messages start their handler in a second, in this instance.
	// The default is no limit.
	Rate Rate
	// Batch is how many messages may share a transaction. Nothing waits to fill
	// one. The default is 1 for [Tx] and 256 for [TxBatch].
	//
	// Messages that share a transaction share its now(), so use clock_timestamp() where each
	// needs its own time. Deferred constraints are checked once, for all of them.
	Batch int
	// MaxInFlight and MaxBytes bound the messages that are fetched and not yet
	// finished. The defaults are 8192 and 64 MiB.
	MaxInFlight, MaxBytes int
	// ShutdownTimeout is how long running handlers get to finish when Run stops.
	// The default is 25 seconds.
	ShutdownTimeout time.Duration

	// Logger is quiet while all is well, and is never given a payload. The default is the store's.
	Logger *slog.Logger
	// Observer takes measurements. The default is the store's.
	Observer observe.Observer
	// Health, if set, is kept up to date for a readiness probe.
	Health *Health
}

// A Rate is a limit on handler starts. Retries count, and duplicates don't.
type Rate struct {
	PerSecond float64
	// Burst is how many may start at once after a quiet time. The default is a hundredth of
	// PerSecond, and at least one.
	Burst int
}

func (c Config) withDefaults(h *Handler) Config {
	fromStore := h.store.Options()
	c.Timeout = cmp.Or(c.Timeout, time.Minute)
	c.Lease = cmp.Or(c.Lease, fromStore.Lease)
	c.Concurrency = cmp.Or(c.Concurrency, 64)
	c.Rate.Burst = cmp.Or(c.Rate.Burst, max(int(c.Rate.PerSecond/100), 1))
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 8192)
	c.MaxBytes = cmp.Or(c.MaxBytes, 64<<20)
	c.ShutdownTimeout = cmp.Or(c.ShutdownTimeout, 25*time.Second)
	c.Logger = cmp.Or(c.Logger, fromStore.Logger).With("consumer", c.Name)
	if c.Observer == nil {
		c.Observer = fromStore.Observer
	}
	return c
}

// validate reports everything that is wrong with a Config whose defaults are filled in.
func (c *Config) validate(h *Handler) error {
	errs := []error{
		c.Retry.Validate(),
		c.identity().Validate(),
		c.OrderBy.Validate(),
		atLeast("Timeout", c.Timeout, time.Millisecond),
		atLeast("Lease", c.Lease, store.MinLease),
		atLeast("ShutdownTimeout", c.ShutdownTimeout, time.Millisecond),
		atLeast("Concurrency", c.Concurrency, 1),
		atLeast("Rate.Burst", c.Rate.Burst, 1),
		atLeast("MaxInFlight", c.MaxInFlight, 1),
		atLeast("MaxBytes", c.MaxBytes, 1),
	}
	if strings.TrimSpace(c.Name) == "" {
		errs = append(errs, errors.New(`Config.Name is empty: name the consumer, such as "billing"`))
	}
	if rate := c.Rate.PerSecond; !(rate >= 1e-6 && rate <= 1e9) && (rate != 0 || c.Rate.Burst > 1) {
		errs = append(errs, fmt.Errorf("Config.Rate.PerSecond is %v: use a number from 0.000001 to a billion, or leave Rate zero for no limit", rate))
	}
	if h.defaultBatch > 0 {
		errs = append(errs, atLeast("Batch", cmp.Or(c.Batch, 1), 1))
	} else if c.Batch != 0 && c.Batch != 1 {
		errs = append(errs, errors.New("Config.Batch shares a transaction, and consumer.Lease has none: leave it zero, or use consumer.Tx"))
	}
	if envelope := c.retryEnvelope(); c.Retention != 0 && c.Retention < envelope {
		errs = append(errs, fmt.Errorf(
			"Config.Retention is %v, but a message's retries can take %v: raise it, or lower Retry.Attempts or Timeout",
			c.Retention, envelope.Round(time.Second)))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("consumer: %w", err)
	}
	return nil
}

// order returns OrderBy if that asks for an order.
func (c *Config) order() Selector {
	if c.OrderBy == nil || c.OrderBy.is(Unordered) {
		return nil
	}
	return c.OrderBy
}

func (c *Config) identity() *Identity {
	return &Identity{Name: c.Name, Key: c.Key, Scope: c.Scope, Tenant: c.Tenant, Fingerprint: c.Fingerprint}
}

func atLeast[N int | time.Duration](field string, value, least N) error {
	if value < least {
		return fmt.Errorf("the value of Config.%s is %v: use at least %v, or zero for the default", field, value, least)
	}
	return nil
}

// retryEnvelope is the longest that one message's attempts take. No retention
// covers attempts without end, so those are sized as the default number.
func (c *Config) retryEnvelope() time.Duration {
	policy := c.Retry
	if policy.Attempts == retry.Unlimited {
		policy.Attempts = 0
	}
	return policy.Envelope(c.Timeout)
}

// retention returns how long done keys are kept, and why.
func (c *Config) retention(feed FeedInfo, usual time.Duration) (time.Duration, string) {
	switch envelope := c.retryEnvelope(); {
	case c.Retention != 0 && c.Retention < feed.Horizon:
		return c.Retention, "Config.Retention, although the broker can deliver a message again for longer: " + feed.HorizonReason
	case c.Retention != 0:
		return c.Retention, "Config.Retention"
	case feed.Horizon > max(usual, envelope):
		return feed.Horizon, feed.HorizonReason
	case envelope > usual:
		return envelope, "the time that all retries can take"
	}
	return usual, "the store's default"
}
