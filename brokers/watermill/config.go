// Package watermill makes Watermill handlers idempotent. Its middleware replaces
// Watermill's Deduplicator, which marks a message before the handler runs and so
// drops the redelivery that follows a failure.
//
// Use [Middleware] for effects outside the store, [TxMiddleware] for writes to the
// store's own database, and package sqltx for a watermill-sql subscriber. Retries
// and the poison queue stay Watermill's; give the latter [ShouldPoison].
package watermill

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

// Config configures the middleware. Only Name is required. Logs and measurements
// go to the store's Logger and Observer.
type Config struct {
	// Name is the service's. Keys are scoped by it, by the handler's name and by
	// the topic, so renaming any of those forgets what was done.
	Name string

	// Key replaces the default key, which is the first of these that is not empty:
	// Idempotency-Key in the metadata, a CloudEvent's source and id, Nats-Msg-Id,
	// and the UUID. To a selector, the metadata are headers.
	Key consumer.Selector
	// KeyFactory is Key for a function of Watermill's own message, such as the
	// Deduplicator takes. Set one or the other.
	KeyFactory func(*message.Message) (string, error)
	// Scope replaces the topic as the space in which a key is unique.
	Scope consumer.Selector
	// Tenant divides that space further.
	Tenant consumer.Selector
	// Fingerprint tells a reused key from a duplicate, by the payload.
	Fingerprint store.Fingerprinting

	// Lease and Retention default to the store's. Keep the retention longer than
	// the broker keeps a message.
	Lease, Retention time.Duration

	// PoisonQueue is for a router whose PoisonQueue middleware comes after this one,
	// and so never sees a mismatch or a missing key. Give it that same middleware.
	PoisonQueue message.HandlerMiddleware

	// OutsideSubscriberTx lets [Middleware] serve a watermill-sql subscriber, by
	// promising that the handler writes nothing in the subscriber's transaction.
	// Such a write could be rolled back after its key was done.
	OutsideSubscriberTx bool
}

// Validate reports a setting for which the middleware's constructors would panic.
func (c *Config) Validate() error {
	switch {
	case strings.TrimSpace(c.Name) == "":
		return errors.New("watermill: Config.Name is empty: name the service, so that others can share its store")
	case strings.Contains(c.Name, nameSeparator):
		return fmt.Errorf("watermill: Config.Name %q has a slash, which comes before the handler's name: use another character", c.Name)
	case c.Key != nil && c.KeyFactory != nil:
		return errors.New("watermill: Config.Key and Config.KeyFactory are both set: keep one")
	case c.Lease != 0 && c.Lease < store.MinLease:
		return fmt.Errorf("watermill: Config.Lease is %v: use at least %v", c.Lease, store.MinLease)
	case c.Retention < 0:
		return fmt.Errorf("watermill: Config.Retention is %v: use store.Forever to keep records", c.Retention)
	}
	if err := c.identity().Validate(); err != nil {
		return fmt.Errorf("watermill: %w", err)
	}
	return nil
}

func (c *Config) identity() *consumer.Identity {
	return &consumer.Identity{Name: c.Name, Key: c.Key, Scope: c.Scope, Tenant: c.Tenant, Fingerprint: c.Fingerprint, NoRecordKeys: true}
}
