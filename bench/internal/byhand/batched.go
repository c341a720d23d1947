package byhand

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// BatchWork is a handler for the new messages of a batch.
type BatchWork func(ctx context.Context, tx Tx, batch []Message) error

// A Sieve records a batch's keys in a transaction, and returns the messages whose keys were new.
type Sieve struct {
	createTable string
	// open also begins the transaction, in the same round trip.
	open func(ctx context.Context, conn *pgx.Conn, batch []Message) ([]Message, error)
}

const (
	createUUIDs    = `create table if not exists processed (key uuid primary key, at bigint not null)`
	insertUUIDs    = `insert into processed select unnest($1::text[])::uuid, $2`
	insertNewUUIDs = insertUUIDs + ` on conflict do nothing returning key::text`
	insertNewTexts = recordKeys + ` returning key`

	uniqueViolation = "23505"
)

var (
	// AnyKeys is the usual set-based inbox: it inserts the keys, or does nothing, and reads back the new ones.
	AnyKeys = Sieve{createKeys, func(ctx context.Context, conn *pgx.Conn, batch []Message) ([]Message, error) {
		return insertNew(ctx, conn, insertNewTexts, batch)
	}}

	// RarelyRepeatedUUIDs is faster, for a price: every key must be a UUID, and a batch with a duplicate
	// fails, leaves an error in the server's log, and starts over.
	RarelyRepeatedUUIDs = Sieve{createUUIDs, func(ctx context.Context, conn *pgx.Conn, batch []Message) ([]Message, error) {
		err := conn.SendBatch(ctx, beginWith(insertUUIDs, batch)).Close()
		if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != uniqueViolation {
			return batch, err
		}
		if _, err := conn.Exec(ctx, "rollback"); err != nil {
			return nil, err
		}
		return insertNew(ctx, conn, insertNewUUIDs, batch)
	}}

	// NoKeys deduplicates nothing.
	NoKeys = Sieve{createKeys, func(ctx context.Context, conn *pgx.Conn, batch []Message) ([]Message, error) {
		_, err := conn.Exec(ctx, "begin")
		return batch, err
	}}
)

func beginWith(insert string, batch []Message) *pgx.Batch {
	keys := make([]string, len(batch))
	for i, m := range batch {
		keys[i] = m.Key
	}
	var statements pgx.Batch
	statements.Queue("begin")
	statements.Queue(insert, keys, time.Now().UnixMilli())
	return &statements
}

func insertNew(ctx context.Context, conn *pgx.Conn, insert string, batch []Message) ([]Message, error) {
	var inserted []string
	statements := beginWith(insert, batch)
	statements.QueuedQueries[1].Query(func(rows pgx.Rows) error {
		inserted = make([]string, 0, len(batch))
		for rows.Next() {
			inserted = append(inserted, string(rows.RawValues()[0]))
		}
		return rows.Err()
	})
	if err := conn.SendBatch(ctx, statements).Close(); err != nil || len(inserted) == len(batch) {
		return batch, err
	}
	isNew := make(map[string]bool, len(inserted))
	for _, key := range inserted {
		isNew[key] = true
	}
	return slices.DeleteFunc(batch, func(m Message) bool {
		defer delete(isNew, m.Key) // The batch may hold a key twice.
		return !isNew[m.Key]
	}), nil
}

// BatchedInbox returns a handler that makes one transaction of each batch, with one statement for all its keys.
func BatchedInbox(ctx context.Context, pool *pgxpool.Pool, sieve Sieve, work BatchWork) (func(context.Context, []Message) error, error) {
	_, err := pool.Exec(ctx, sieve.createTable)
	return func(ctx context.Context, batch []Message) error {
		// The pool closes a connection that comes back in a transaction.
		return pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			fresh, err := sieve.open(ctx, conn.Conn(), batch)
			if err == nil && len(fresh) > 0 {
				err = work(ctx, PgxTx(conn), fresh)
			}
			if err == nil {
				_, err = conn.Exec(ctx, "commit")
			}
			return err
		})
	}, err
}
