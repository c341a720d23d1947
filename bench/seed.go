package main

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
)

// spreadIDs makes that many UUIDs, evenly spread over all that there are. They come in order, which
// saves sorting them for the index, and where a new key lands among them is as random as ever.
const spreadIDs = `(select n, encode(int8send((n * (9223372036854775807 / %[1]d)) << 1) || int8send(hashint8extended(n, %[2]d)), 'hex') id
	from (select generate_series(0, %[1]d::bigint - 1) n) numbers) ids`

// copyRecord copies one real record, with expiries that rise as a live store's do.
func copyRecord(copies, seed int, firstExpiry string) string {
	return `insert into ` + table + ` (id, revision, written, expires, data)
	select ids.id::uuid, revision, written, date_trunc('second', now()) + interval '` + firstExpiry + `' + n / 1000 * interval '1 s', data
	from (select * from ` + table + ` limit 1) template, ` + fmt.Sprintf(spreadIDs, copies, seed)
}

type largeStoreKey struct {
	keys int
	who  contender
}

// largeStore returns the URL of a database in which the side's table holds its stored keys. If the
// side purges, as many more as it has messages are due. Every run starts just after a checkpoint.
func (l *lab) largeStore(ctx context.Context, s side) (string, error) {
	url, err := remember(l.largeStores, largeStoreKey{s.storedKeys, s.who}, func() (string, error) {
		log.Printf("  storing %s keys", number(float64(s.storedKeys)))
		url, err := l.createDatabase(ctx, &l.cleanups)
		if err != nil {
			return "", err
		}
		if s.who == semel {
			return url, seedSemel(ctx, url, s.storedKeys)
		}
		return url, seedInbox(ctx, url, s.storedKeys)
	})
	if err == nil && s.purgeEvery > 0 {
		l.series++
		err = servers.Exec(ctx, url, copyRecord(s.messages, l.series, "-7 days"))
	}
	if err != nil {
		return "", err
	}
	return url, servers.Exec(ctx, url, "checkpoint")
}

func seedSemel(ctx context.Context, url string, keys int) error {
	db, err := postgres.Open(ctx, url)
	if err != nil {
		return err
	}
	defer db.Close()
	call := store.Call{Scope: store.Scope{Name: newName(), Topic: newName() + ".a500"}, Key: keyOf(0)}
	if _, err := store.DoTx(ctx, db, call, func(context.Context, pgx.Tx) ([]byte, error) { return nil, nil }); err != nil {
		return err
	}
	return load(ctx, url, table, "id", copyRecord(keys, 0, "1 day"))
}

func seedInbox(ctx context.Context, url string, keys int) error {
	db, err := byhand.OpenPgx(ctx, url, 1)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := byhand.Mark(ctx, db, nil); err != nil { // creates the table
		return err
	}
	return load(ctx, url, "processed", "key", `insert into processed select id::uuid::text, true, n from `+fmt.Sprintf(spreadIDs, keys, 0))
}

// load builds the primary key after the insert, which is quicker than growing it, and leaves it
// as full as random inserts would.
func load(ctx context.Context, url, table, key, insert string) error {
	for _, statement := range []string{
		`alter table ` + table + ` drop constraint ` + table + `_pkey`,
		insert,
		`set maintenance_work_mem = '1GB'; alter table ` + table + ` add primary key (` + key + `) with (fillfactor = 70)`,
		`alter index ` + table + `_pkey reset (fillfactor)`,
		`vacuum analyze ` + table,
	} {
		if err := servers.Exec(ctx, url, statement); err != nil {
			return err
		}
	}
	return nil
}
