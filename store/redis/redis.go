// Package redis keeps records in Redis or Valkey: on a single server, behind
// Sentinel or in a Cluster. A record is one string that expires by itself.
//
// The server needs "appendonly yes" and "maxmemory-policy noeviction".
// Replication is asynchronous, so a failover can forget the latest commits.
package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/semel-go/semel/internal/optional"
	"github.com/semel-go/semel/store"
)

// DefaultPrefix starts every key where [Options] sets no other.
const DefaultPrefix = "semel:"

// Options configures the store. The zero value is ready to use.
type Options struct {
	// Prefix starts every key. It can't hold braces.
	Prefix string
	// AllowNoAOF accepts a server with no append-only file, such as a managed
	// one that relies on replicas. If it restarts, the messages that it has
	// forgotten can run again.
	AllowNoAOF bool
	// Inspect skips the start-up checks on a server that answers, for tools that only read.
	Inspect bool
	// Store configures leases, retention and logging.
	Store store.Options
}

// New checks the server and returns a store on it. It takes at most one
// Options. Closing the store leaves the client open.
//
// The store's calls travel in the client's pipeline pool, so handlers that hold
// the client's other connections don't delay a renewal.
func New(ctx context.Context, client goredis.UniversalClient, opts ...Options) (*store.Store, error) {
	o, err := optional.One(opts)
	if err != nil {
		return nil, err
	}
	d, err := newDriver(client, o)
	if err != nil {
		return nil, err
	}
	if err := d.reach(ctx); err != nil {
		return nil, err
	}
	s := store.New(d, o.Store)
	if o.Inspect {
		return s, nil
	}
	if err := s.Verify(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// reach fails if no server answers. A refusal is an answer, and is left to the
// checks, since the user may be denied PING alone.
func (d *driver) reach(ctx context.Context) error {
	_, err := await(ctx, func() ([]goredis.Cmder, error) {
		return d.client.Pipelined(ctx, func(pipe goredis.Pipeliner) error { return pipe.Ping(ctx).Err() })
	})
	if _, refused := errors.AsType[goredis.Error](err); err == nil || refused {
		return nil
	}
	if errors.Is(err, store.ErrUnusable) || errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("%w: check that the server is running, its host and port, and whether it wants TLS (rediss://)", err)
}

func newDriver(client goredis.UniversalClient, o Options) (*driver, error) {
	if strings.ContainsAny(o.Prefix, "{}") {
		return nil, fmt.Errorf("redis: Options.Prefix %q holds a brace, which a Cluster reads as a hash tag; remove it", o.Prefix)
	}
	d := &driver{client: client, keys: keyspace(cmp.Or(o.Prefix, DefaultPrefix)), allowNoAOF: o.AllowNoAOF, logger: cmp.Or(o.Store.Logger, slog.Default())}
	switch client := client.(type) {
	case nil:
		return nil, errors.New("redis: the client is nil")
	case *goredis.Ring:
		return nil, errors.New("redis: a Ring moves keys to another shard when one is down, which forgets them; use a Cluster")
	case cluster:
		d.cluster = client
	}
	return d, nil
}
