package open

import (
	"context"
	"errors"
	"net/url"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/store/natskv"
	"github.com/semel-go/semel/store/postgres"
	"github.com/semel-go/semel/store/redis"
	"github.com/semel-go/semel/store/sqlite"
)

// StoreOptions says how to open a store.
type StoreOptions struct {
	// Inspect opens what exists without creating, migrating, verifying or purging anything.
	Inspect bool
	// Security is for a store on NATS. The others take theirs from the URL.
	Security Security
	Store    store.Options
}

// Backend is an open store, with the client that it runs on.
type Backend struct {
	*store.Store
	// Postgres or SQLite is set when the store is that database, and has its transactions.
	Postgres *postgres.DB
	SQLite   *sqlite.DB

	close func() error
}

// Close closes the store and its client.
func (b *Backend) Close() error { return b.close() }

// Store opens the store that a URL names. The forms are in docs/command.md.
func Store(ctx context.Context, url string, options StoreOptions) (*Backend, error) {
	b, err := backend(ctx, url, options)
	if err != nil {
		return nil, describe("store", url, err)
	}
	return b, nil
}

func backend(ctx context.Context, url string, options StoreOptions) (*Backend, error) {
	a, err := parse(url)
	if err != nil {
		return nil, err
	}
	switch a.scheme {
	case "postgres", "postgresql":
		return openPostgres(ctx, a, options)
	case "redis", "rediss", "redis+cluster", "rediss+cluster", "redis+sentinel", "rediss+sentinel":
		return openRedis(ctx, a, options)
	case "nats", "tls":
		return openNATS(ctx, a, options)
	case "sqlite":
		return openSQLite(ctx, a, options)
	case "memory":
		if strings.Trim(a.rest, "/") != "" || len(a.settings) > 0 {
			return nil, errors.New("memory: takes no path and no settings; for keys that outlive the process, write sqlite:PATH")
		}
		s := memory.New(memory.Options{Store: options.Store})
		return &Backend{Store: s, close: s.Close}, nil
	}
	return nil, errors.New("unknown kind of store: start the URL with memory:, sqlite:, postgres://, redis://, rediss:// or nats://")
}

// MigrationSQL returns the SQL that sets up the store that a URL names. It connects to nothing.
func MigrationSQL(url string) (string, error) {
	sql, err := migrationSQL(url)
	if err != nil {
		return "", describe("store", url, err)
	}
	return sql, nil
}

func migrationSQL(url string) (string, error) {
	a, err := parse(url)
	if err != nil {
		return "", err
	}
	switch a.scheme {
	case "postgres", "postgresql":
		return postgres.MigrationSQL(postgresOptions(a))
	case "sqlite":
		options, err := sqliteOptions(a)
		if err != nil {
			return "", err
		}
		return sqlite.MigrationSQL(options)
	}
	return "", errors.New("there is SQL only for a postgres:// or sqlite: store")
}

func postgresOptions(a address) postgres.Options {
	return postgres.Options{Schema: a.take("schema"), Table: a.take("table"), AllowNoFsync: a.flag("allow_no_fsync")}
}

func openPostgres(ctx context.Context, a address, o StoreOptions) (*Backend, error) {
	options := postgresOptions(a)
	options.Inspect, options.Store = o.Inspect, o.Store
	db, err := postgres.Open(ctx, a.String(), options)
	if err != nil {
		return nil, err
	}
	return &Backend{Store: db.Store, Postgres: db, close: db.Close}, nil
}

func sqliteOptions(a address) (sqlite.Options, error) {
	options := sqlite.Options{Table: a.take("table")}
	return options, a.noneLeft()
}

func openSQLite(ctx context.Context, a address, o StoreOptions) (*Backend, error) {
	options, err := sqliteOptions(a)
	if err != nil {
		return nil, err
	}
	options.Inspect, options.Store = o.Inspect, o.Store
	db, err := sqlite.Open(ctx, strings.TrimPrefix(a.rest, "//"), options)
	if err != nil {
		return nil, err
	}
	return &Backend{Store: db.Store, SQLite: db, close: db.Close}, nil
}

func openNATS(ctx context.Context, a address, o StoreOptions) (*Backend, error) {
	options := natskv.Options{Bucket: a.take("bucket"), Domain: a.take("domain"), Inspect: o.Inspect, Store: o.Store}
	var err error
	if options.MaxBytes, err = a.number("max_bytes"); err != nil {
		return nil, err
	}
	conn, err := connectNATS(ctx, a, o.Security)
	if err != nil {
		return nil, err
	}
	s, err := natskv.New(ctx, conn, options)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &Backend{Store: s, close: func() error {
		defer conn.Close()
		return s.Close()
	}}, nil
}

func openRedis(ctx context.Context, a address, o StoreOptions) (*Backend, error) {
	options := redis.Options{Prefix: a.take("prefix"), AllowNoAOF: a.flag("allow_no_aof"), Inspect: o.Inspect, Store: o.Store}
	client, err := redisClient(a)
	if err != nil {
		return nil, err
	}
	s, err := redis.New(ctx, client, options)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return &Backend{Store: s, close: func() error { return errors.Join(s.Close(), client.Close()) }}, nil
}

func redisClient(a address) (goredis.UniversalClient, error) {
	var topology string
	a.scheme, topology, _ = strings.Cut(a.scheme, "+")
	u, err := url.Parse(a.String())
	if err != nil || u.Host == "" || strings.Contains(u.Path+u.Fragment, "@") {
		return nil, errMalformed
	}
	if strings.Contains(u.Host, ",") {
		return nil, errors.New("name further servers with ?addr=host:port")
	}
	switch {
	case topology == "sentinel" || a.settings.Has("master_name"):
		options, err := goredis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, err
		}
		if options.MasterName == "" {
			return nil, errors.New("name the master with ?master_name=NAME")
		}
		return goredis.NewFailoverClient(options), nil
	case topology == "cluster" || a.settings.Has("addr"):
		options, err := goredis.ParseClusterURL(u.String())
		if err != nil {
			return nil, err
		}
		return goredis.NewClusterClient(options), nil
	}
	options, err := goredis.ParseURL(u.String())
	if err != nil {
		return nil, err
	}
	return goredis.NewClient(options), nil
}
