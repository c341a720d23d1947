package postgres

import (
	"context"
	_ "embed" // for the migrations
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/sqlstore"
)

//go:embed migrations/1_records.sql
var createRecords string

// A format's Mark starts the table's comment, and its version follows.
var recordsFormat = sqlstore.Format{Mark: "semel records, version ", Migrations: []string{createRecords}}

const (
	// migrationLock is an advisory lock: "semel" in ASCII.
	migrationLock = 0x73656d656c
	oldestServer  = 14
)

// A table is named with its schema, or without for the first in the search path.
type table struct{ schema, name string }

func (t table) String() string {
	if t.schema == "" {
		return pgx.Identifier{t.name}.Sanitize()
	}
	return pgx.Identifier{t.schema, t.name}.Sanitize()
}

func (t table) validate() error {
	const longestName = 63
	for _, option := range [...]struct{ field, name string }{{"Schema", t.schema}, {"Table", t.name}} {
		if len(option.name) > longestName || !utf8.ValidString(option.name) || strings.ContainsRune(option.name, 0) {
			return fmt.Errorf("postgres: Options.%s is %q: use at most %d bytes of UTF-8, with no NUL",
				option.field, option.name, longestName)
		}
	}
	if t.schema == "" && strings.Contains(t.name, ".") {
		return fmt.Errorf("postgres: Options.Table is %q: name the schema in Options.Schema", t.name)
	}
	return nil
}

// migrationSQL returns the steps after that version.
func (t table) migrationSQL(f sqlstore.Format, version int) string {
	names := strings.NewReplacer("{table}", t.String(), "{releases}", t.releases().String())
	return names.Replace(f.SQL(version, "comment on table {table} is '"+f.Mark+"{version}';\n"))
}

// MigrationSQL returns the SQL that creates the table, for those who run their own migrations.
// Once it is applied, [Open] and [New] need no right to create anything.
func MigrationSQL(opts ...Options) (string, error) {
	options, err := optionsFrom(opts)
	if err != nil {
		return "", err
	}
	t := options.table()
	return t.creationSQL(recordsFormat) + "\n" + t.fillPages() + ";\n", nil
}

// fillPages undoes the first migration's half-empty pages, which double the size of a key. It is
// no migration, as released instances refuse a newer version.
func (t table) fillPages() string { return "alter table " + t.String() + " set (fillfactor = 100)" }

// fillPages is for new keys, and holds up no reads or writes. It leaves an operator's own choice.
func (d *driver) fillPages(ctx context.Context) error {
	const query = "select coalesce('fillfactor=50' = any (reloptions), false) from pg_class where oid = $1::regclass"
	var halfEmpty bool
	if err := d.private.QueryRow(ctx, query, d.table.String()).Scan(&halfEmpty); err != nil || !halfEmpty {
		return err
	}
	// Autovacuum gives way after a second, and the lock keeps instances from altering it at once.
	_, err := d.private.Exec(ctx, fmt.Sprintf("set local lock_timeout = '2s'; select pg_advisory_xact_lock(%d); %s", int64(migrationLock), d.table.fillPages()))
	return err
}

func (t table) creationSQL(f sqlstore.Format) string {
	if t.schema == "" {
		return t.migrationSQL(f, 0)
	}
	return t.createSchema() + "\n" + t.migrationSQL(f, 0)
}

// releases is the table that an outbox keeps beside its events.
func (t table) releases() table { return table{t.schema, t.name + "_releases"} }

func (t table) createSchema() string {
	return "create schema if not exists " + pgx.Identifier{t.schema}.Sanitize() + ";\n"
}

// installed is what the catalog says of a table.
type installed struct {
	// table has the schema where it is, or would be created.
	table        table
	schemaExists bool
	// version is zero if there is no table.
	version int
}

type querier interface {
	QueryRow(ctx context.Context, sql string, arguments ...any) pgx.Row
}

// locate reads the catalog's tables and not its caches, which may lag behind a rival's migration.
func (t table) locate(ctx context.Context, db querier, f sqlstore.Format) (installed, error) {
	const query = `
		with path as (select case when $1 = '' then current_schemas(false)::text[] else array[$1] end as schemas)
		select current_setting('server_version_num')::int / 10000, coalesce(n.nspname::text, $1),
			n.oid is not null, c.oid is not null, coalesce(obj_description(c.oid, 'pg_class'), '')
		from path
			left join pg_namespace n on n.nspname::text = any (schemas)
			left join pg_class c on c.relnamespace = n.oid and c.relname = $2::name
		order by c.oid is null, array_position(schemas, n.nspname::text) limit 1`
	var (
		found   = installed{table: t}
		server  int
		exists  bool
		comment string
	)
	err := db.QueryRow(ctx, query, t.schema, t.name).Scan(&server, &found.table.schema, &found.schemaExists, &exists, &comment)
	switch {
	case err != nil:
		return found, explain(err)
	case server < oldestServer:
		return found, fmt.Errorf("%w: postgres: the server is version %d; use %d or later", store.ErrUnusable, server, oldestServer)
	case found.table.schema == "":
		return found, fmt.Errorf("%w: postgres: the search path has no schema that this role may use; set Options.Schema", store.ErrUnusable)
	case !exists:
		return found, nil
	}

	number, marked := strings.CutPrefix(comment, f.Mark)
	if found.version, err = strconv.Atoi(number); !marked || err != nil || found.version < 1 {
		found.version = sqlstore.Foreign
	}
	return found, nil
}

// migrate brings the table up to date, and returns its full name. That way a handler's own
// search path can't send a key elsewhere.
func (d *driver) migrate(ctx context.Context, t table, f sqlstore.Format, inspect bool) (table, error) {
	found, err := t.locate(ctx, d.private, f)
	if err != nil {
		return t, err
	}
	if outdated, err := f.Outdated(found.table, found.version, inspect); !outdated {
		return found.table, err
	}

	err = pgx.BeginTxFunc(ctx, d.private, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, fmt.Sprintf("set local lock_timeout = '1min'; select pg_advisory_xact_lock(%d)", int64(migrationLock))); err != nil {
			return err
		}
		if found, err = t.locate(ctx, tx, f); err != nil {
			return err
		}
		if outdated, err := f.Outdated(found.table, found.version, false); !outdated {
			return err
		}
		steps := found.table.migrationSQL(f, found.version)
		if !found.schemaExists {
			steps = found.table.createSchema() + steps
		}
		_, err := tx.Exec(ctx, steps)
		return err
	})
	switch code := sqlState(err); {
	case err == nil || errors.Is(err, store.ErrUnusable) || errors.Is(err, store.ErrNewerFormat):
		return found.table, err
	case code == codeNotPermitted:
		return found.table, fmt.Errorf("%w: postgres: creating %v: %w: have a role that may create it apply `semel migrate --print`",
			store.ErrUnusable, found.table, err)
	case code == codeReadOnly:
		return found.table, errReadOnly
	}
	return found.table, fmt.Errorf("postgres: creating %v: %w", found.table, err)
}
