package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/store"
)

var errNoFsync = errors.New("postgres: fsync is off, so a power cut forgets keys; turn it on, or where the storage " +
	"is durable without it, as Neon's is, set Options.AllowNoFsync (allow_no_fsync=true in the command's URL)")

var errAsynchronousCommit = errors.New("postgres: synchronous_commit is off, so a crash forgets the latest keys; " +
	"turn it on, for this role at least: alter role current_user set synchronous_commit = on")

func (d *driver) Verify(ctx context.Context) []store.Finding {
	const query = `select current_setting('fsync')::bool, current_setting('synchronous_commit') <> 'off',
		not pg_is_in_recovery() and not current_setting('transaction_read_only')::bool,
		(select relpersistence = 'p' from pg_class where oid = $1::regclass)`
	var fsync, synchronous, writable, logged bool
	if err := d.private.QueryRow(ctx, query, d.table.String()).Scan(&fsync, &synchronous, &writable, &logged); err != nil {
		return []store.Finding{{Check: "settings", Err: explain(err)}}
	}
	return []store.Finding{
		finding("fsync", fsync || d.options.AllowNoFsync, errNoFsync),
		finding("synchronous_commit", synchronous, errAsynchronousCommit),
		finding("primary", writable, errReadOnly),
		finding("logged table", logged, fmt.Errorf("postgres: the table is unlogged, so a crash empties it; run: alter table %v set logged", d.table)),
	}
}

func finding(check string, passed bool, otherwise error) store.Finding {
	if passed {
		return store.Finding{Check: check}
	}
	return store.Finding{Check: check, Err: otherwise}
}

// pooled reports whether a pooler stands between us and the server.
func (d *driver) pooled(ctx context.Context) (bool, error) {
	conn, err := d.private.Acquire(ctx)
	if err != nil {
		return false, explain(err)
	}
	defer conn.Release()
	direct, err := pipeline{conn.Conn()}.direct(ctx)
	return !direct, explain(err)
}

// verifyStatementCache refuses a connection on which handlers would prepare statements that a
// pooler then loses. The proof is that a second client can see what the first has prepared.
func verifyStatementCache(ctx context.Context, conn *pgx.Conn) error {
	config := conn.Config()
	direct, err := pipeline{conn}.direct(ctx)
	if err != nil || direct || config.DefaultQueryExecMode != pgx.QueryExecModeCacheStatement {
		return explain(err)
	}
	other, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return explain(err)
	}
	defer other.Close(ctx)

	name := "semel_" + rand.Text()
	if _, err := conn.PgConn().Prepare(ctx, name, "select", nil); err != nil {
		return explain(err)
	}
	var shared bool
	err = other.QueryRow(ctx, "select exists (select from pg_prepared_statements where name = $1)", pgx.QueryExecModeExec, name).Scan(&shared)
	if err := errors.Join(err, conn.PgConn().Deallocate(ctx, name)); err != nil {
		return explain(err)
	}
	if shared {
		return fmt.Errorf("%w: postgres: the pooler doesn't keep prepared statements, so handlers' queries would fail; "+
			"add default_query_exec_mode=cache_describe to the URL, or set max_prepared_statements in PgBouncer 1.21 or later",
			store.ErrUnusable)
	}
	return nil
}
