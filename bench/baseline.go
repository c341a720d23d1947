package main

import (
	"context"

	"github.com/semel-go/semel/bench/internal/byhand"
)

// maxConnections caps the baseline's pool. More workers than that share it.
const maxConnections = 128

type batchFunc = func(ctx context.Context, batch []byhand.Message) error

func (t *trial) byHandInstance(ctx context.Context, b backlog, watch *stopwatch) (instance, error) {
	open := t.openSingly
	if t.inbox != onePerMessage {
		open = t.openBatched
	}
	handle, err := open(ctx)
	if err != nil {
		return nil, err
	}
	return b.byHand(&t.cleanups, byhand.Consumer{
		Name: t.name, Workers: t.workers, Batch: t.batch, AckAll: t.inbox == tuned,
		// NATS cuts off a client for which 64 MB are waiting.
		Prefetch: min(max(2048, 2*t.batch), 32<<20/t.bodySize),
		Handle: func(ctx context.Context, batch []byhand.Message) error {
			err := handle(ctx, batch)
			if err == nil && watch != nil {
				watch.done(batch[0].Key) // No case times the latency of a batched inbox.
			}
			return err
		},
	})
}

func (t *trial) connections() int {
	if t.alike {
		return usualConnections
	}
	return min(t.workers, maxConnections)
}

func (t *trial) openSingly(ctx context.Context) (batchFunc, error) {
	guard, err := t.openGuard(ctx)
	handle := t.guarded(guard)
	return func(ctx context.Context, one []byhand.Message) error { return handle(ctx, one[0].Key, one[0].Body) }, err
}

func (t *trial) openBatched(ctx context.Context) (batchFunc, error) {
	pool, err := byhand.OpenPool(ctx, t.storeURL, t.connections())
	if err != nil {
		return nil, err
	}
	t.later(func(context.Context) error {
		pool.Close()
		return nil
	})
	sieve := byhand.AnyKeys
	switch {
	case t.who == noDedup:
		sieve = byhand.NoKeys
	case t.inbox == tuned:
		sieve = byhand.RarelyRepeatedUUIDs
	}
	return byhand.BatchedInbox(ctx, pool, sieve, func(ctx context.Context, tx byhand.Tx, batch []byhand.Message) error {
		if t.mode == inTxBatch {
			return t.handler.handleBatch(ctx, tx, len(batch), func(i int) byhand.Message { return batch[i] })
		}
		for _, m := range batch {
			if err := t.handler.handle(ctx, tx, m.Key, m.Body); err != nil {
				return err
			}
		}
		return nil
	})
}

// openGuard opens the hand-written side's store, as each instance does.
func (t *trial) openGuard(ctx context.Context) (byhand.Guard, error) {
	switch {
	case t.who == noDedup:
		return byhand.Unguarded, nil
	case t.store == onMemory:
		return byhand.MapLease(), nil
	case t.store == onRedis:
		client, err := t.openRedis()
		return byhand.RedisLease(client, t.name+":"), err
	case t.store == onNATSKV:
		js, err := t.connectJetStream(t.storeURL)
		if err != nil {
			return nil, err
		}
		return byhand.KVLease(ctx, js, t.name)
	}

	db, err := t.openDB(ctx)
	if err != nil {
		return nil, err
	}
	t.closeLater(db)
	if t.mode == underLease {
		return byhand.SQLLease(ctx, db)
	}
	return byhand.Inbox(ctx, db, insertRow)
}

// openRedis has go-redis pipeline the commands of all workers. One worker has nothing to pipeline.
func (t *trial) openRedis() (byhand.RedisClient, error) {
	client, err := connectRedis(t.storeURL)
	if err != nil {
		return nil, err
	}
	t.closeLater(client)
	if t.workers == 1 {
		return client, nil
	}
	return client.AutoPipeline()
}

func (t *trial) openDB(ctx context.Context) (byhand.DB, error) {
	switch {
	case t.store == onSQLite:
		// SQLite has one writer at a time, and further connections would only poll for their turn.
		return byhand.OpenSQL(ctx, "sqlite", t.storeURL+sqliteSettings, 1)
	case t.databaseSQL:
		return byhand.OpenSQL(ctx, "pgx", t.storeURL, t.connections())
	}
	return byhand.OpenPgx(ctx, t.storeURL, t.connections())
}
