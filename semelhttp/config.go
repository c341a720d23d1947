// Package semelhttp is net/http middleware that makes a request with an Idempotency-Key
// header run once, as the IETF's draft of that name describes. A retry gets the stored
// status, headers and body.
//
// Use [Middleware] for effects outside the store, and [TxMiddleware] for writes to the
// store's own database. Put either after authentication.
package semelhttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/semel-go/semel/store"
)

// The limits that apply where [Config] sets none.
const (
	DefaultMaxBody = 1 << 20
	DefaultTimeout = time.Minute
)

// Config configures the middleware. It needs Name, and either Tenant or NoTenant.
// Logs and measurements go to the store's Logger and Observer.
type Config struct {
	// Name is the service's. A key is scoped by it, by the tenant, and by the request's
	// method and path.
	Name string
	// Tenant returns the account that the request was authenticated as, so that no client
	// can get another's response by guessing its key. A request with none is refused.
	Tenant func(*http.Request) string
	// NoTenant says that all clients may see each other's responses.
	NoTenant bool

	// Optional lets a request with no key run, unprotected, instead of refusing it.
	Optional bool
	// MaxBody is the largest request body, which is held in memory.
	MaxBody int64
	// Timeout bounds a request. A client that hangs up doesn't end it, so that its retry
	// finds the response instead of half the work.
	Timeout time.Duration
	// Fingerprint tells a reused key from a retry, by the body and the query.
	Fingerprint store.Fingerprinting
	// Lease and Retention default to the store's.
	Lease, Retention time.Duration
	// Docs is the URL of the page that tells clients how to use keys, and the "type" of
	// each problem.
	Docs string
}

// Validate reports a setting for which the middleware's constructors would panic.
func (c *Config) Validate() error {
	switch {
	case strings.TrimSpace(c.Name) == "":
		return errors.New("semelhttp: Config.Name is empty: name the service, so that others can share its store")
	case (c.Tenant == nil) != c.NoTenant:
		return errors.New("semelhttp: set either Config.Tenant, so that a client can't get another's response by guessing its key, or Config.NoTenant")
	case c.Lease != 0 && c.Lease < store.MinLease:
		return fmt.Errorf("semelhttp: Config.Lease is %v: use at least %v", c.Lease, store.MinLease)
	case c.MaxBody < 0 || c.Timeout < 0 || c.Retention < 0:
		return errors.New("semelhttp: Config.MaxBody, Timeout and Retention can't be negative")
	}
	return c.Fingerprint.Validate()
}

func (c Config) mustComplete() *Config {
	if err := c.Validate(); err != nil {
		panic(err)
	}
	c.MaxBody, c.Timeout = cmp.Or(c.MaxBody, DefaultMaxBody), cmp.Or(c.Timeout, DefaultTimeout)
	return &c
}
