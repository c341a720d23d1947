// Package natskv keeps records in a JetStream key-value bucket, for teams that
// run nothing but NATS. It needs nats-server 2.11 or later.
//
// Every decision rests on a conditional write or on a read from the bucket's
// leader, never on a replica's answer. Records expire by themselves.
package natskv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/internal/optional"
	"github.com/semel-go/semel/store"
)

// DefaultBucket names the bucket where [Options] sets no other.
const DefaultBucket = "semel"

// Options configures the store. The zero value is ready to use.
type Options struct {
	// Bucket is created if it is missing. One that exists is checked and never changed.
	Bucket string
	// Replicas is the number of copies in a new bucket. The default is three in a
	// cluster, and one on a single server.
	Replicas int
	// MaxBytes limits a new bucket, for accounts that demand a limit. A full
	// bucket refuses writes, which pauses its consumers.
	MaxBytes int64
	// Domain is the JetStream domain, where the bucket is across a leaf node.
	Domain string
	// Inspect opens an existing bucket without checking it, for tools that only read.
	Inspect bool
	// Store configures leases, retention and logging.
	Store store.Options
}

// New sets up and checks the bucket, and returns a store on it. It takes at most
// one Options. Closing the store leaves the connection open. While the store is
// open, it makes the connection reconnect if its server stops answering pings.
func New(ctx context.Context, conn *nats.Conn, opts ...Options) (*store.Store, error) {
	o, err := optional.One(opts)
	if err != nil {
		return nil, err
	}
	d, err := openDriver(ctx, conn, o)
	if err != nil {
		return nil, err
	}
	s := store.New(d, o.Store)
	if !o.Inspect {
		if err = s.Verify(ctx); err != nil {
			s, err = nil, errors.Join(err, s.Close())
		}
	}
	return s, err
}

var validBucket = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,200}$`)

func openDriver(ctx context.Context, conn *nats.Conn, o Options) (*driver, error) {
	if conn == nil {
		return nil, errors.New("natskv: the connection is nil")
	}
	b := bucket{name: cmp.Or(o.Bucket, DefaultBucket), api: jetstream.DefaultAPIPrefix}
	if !validBucket.MatchString(b.name) {
		return nil, fmt.Errorf("natskv: Options.Bucket %q must be up to 200 letters, digits, - and _", b.name)
	}
	if o.Domain != "" {
		b.api = "$JS." + o.Domain + ".API."
	}
	// The store's batches already bound the writes in flight.
	js, err := jetstream.NewWithAPIPrefix(conn, b.api, jetstream.WithPublishAsyncTimeout(replyTimeout), jetstream.WithPublishAsyncMaxPending(math.MaxInt))
	if err != nil {
		return nil, fmt.Errorf("natskv: %w", err)
	}

	_, err = js.Stream(ctx, b.stream())
	if errors.Is(err, jetstream.ErrStreamNotFound) && !o.Inspect {
		err = b.create(ctx, js, o)
	}
	if err != nil {
		return nil, b.explain(err)
	}
	return startDriver(js, b, cmp.Or(o.Store.Lease, store.DefaultLease)), nil
}
