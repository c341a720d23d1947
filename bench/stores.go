package main

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	_ "github.com/jackc/pgx/v5/stdlib" // the database/sql driver "pgx"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite" // the database/sql driver "sqlite"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/store"
)

// sqliteSettings give the baseline the durability that package sqlite sets.
const sqliteSettings = "?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=fullfsync(1)&_pragma=busy_timeout(60000)&_txlock=immediate"

// createStore makes an empty place for the trial's keys and ledger, the same for either side.
func (t *trial) createStore(ctx context.Context) (err error) {
	switch t.store {
	case onPostgres:
		err = t.createPostgres(ctx)
	case onSQLite:
		err = t.createSQLite(ctx)
	case onRedis:
		t.storeURL, err = t.lab.address(servers.EnvRedis)
		t.later(t.deleteRedisKeys)
	case onNATSKV:
		err = t.createBucketLater()
	case onMemory:
	}
	if err == nil && t.mode != underLease {
		err = createBooks(ctx, t.db, t.setup)
	}
	return err
}

func (l *lab) createDatabase(ctx context.Context, owner *cleanups) (string, error) {
	server, err := l.address(servers.EnvPostgres)
	if err != nil {
		return "", err
	}
	name := newName()
	database, err := servers.CreateDatabase(ctx, server, name)
	if err == nil {
		owner.later(func(ctx context.Context) error { return servers.DropDatabase(ctx, server, name) })
	}
	return database, err
}

func (t *trial) createPostgres(ctx context.Context) (err error) {
	if t.storedKeys > 0 {
		t.storeURL, err = t.lab.largeStore(ctx, t.side)
	} else {
		t.storeURL, err = t.lab.createDatabase(ctx, &t.cleanups)
	}
	if err != nil {
		return err
	}
	if t.db, err = byhand.OpenPgx(ctx, t.storeURL, 1); err != nil {
		return err
	}
	t.closeLater(t.db)
	if t.storeDelay == 0 {
		return nil
	}
	direct, err := url.Parse(t.storeURL)
	if err != nil {
		return err
	}
	proxy, err := servers.StartProxy(direct.Host)
	if err != nil {
		return err
	}
	t.closeLater(proxy)
	proxy.Delay(t.storeDelay)
	t.storeURL = proxy.Via(t.storeURL)
	return nil
}

func (c *cleanups) tempDir() (string, error) {
	dir, err := os.MkdirTemp("", "semel-bench-")
	if err == nil {
		c.later(func(context.Context) error { return os.RemoveAll(dir) })
	}
	return dir, err
}

func (t *trial) createSQLite(ctx context.Context) error {
	dir, err := t.tempDir()
	if err != nil {
		return err
	}
	t.storeURL = filepath.Join(dir, "keys.db")
	if t.db, err = byhand.OpenSQL(ctx, "sqlite", t.storeURL+sqliteSettings, 1); err == nil {
		t.closeLater(t.db)
	}
	return err
}

// createBucketLater leaves the bucket to the side, which knows what settings it needs.
func (t *trial) createBucketLater() (err error) {
	if t.storeURL, err = t.lab.address(envNATS); err != nil {
		return err
	}
	js, err := t.connectJetStream(t.storeURL)
	if err == nil {
		t.later(func(ctx context.Context) error {
			return ignore(js.DeleteKeyValue(ctx, t.name), jetstream.ErrBucketNotFound)
		})
	}
	return err
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

func connectRedis(url string) (*redis.Client, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, err
	}
	options.MinIdleConns = 1
	return redis.NewClient(options), nil
}

func (t *trial) deleteRedisKeys(ctx context.Context) error {
	client, err := connectRedis(t.storeURL)
	if err != nil {
		return err
	}
	defer client.Close()
	scan := client.Scan(ctx, 0, t.name+":*", 10_000).Iterator()
	keys := slices.Collect(scan.Vals(ctx))
	err = scan.Err()
	for chunk := range slices.Chunk(keys, 10_000) {
		err = errors.Join(err, client.Del(ctx, chunk...).Err())
	}
	return err
}

// openSemel opens semel's store, as each instance does.
func (t *trial) openSemel(ctx context.Context) (*open.Backend, error) {
	options := store.Options{PurgeEvery: t.purgeEvery, Logger: t.logger()}
	if t.telemetry {
		var err error
		if options.Observer, err = t.observer(); err != nil {
			return nil, err
		}
	}
	backend, err := open.Store(ctx, map[storeKind]string{
		onPostgres: t.storeURL,
		onRedis:    withSetting(t.storeURL, "prefix", t.name+":"),
		onNATSKV:   withSetting(t.storeURL, "bucket", t.name),
		onSQLite:   "sqlite:" + t.storeURL,
		onMemory:   "memory:",
	}[t.store], open.StoreOptions{Store: options})
	if err == nil {
		t.closeLater(backend)
	}
	return backend, err
}

func withSetting(address, name, value string) string {
	if strings.Contains(address, "?") {
		return address + "&" + name + "=" + value
	}
	return address + "?" + name + "=" + value
}
