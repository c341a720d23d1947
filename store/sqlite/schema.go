package sqlite

import (
	"context"
	"database/sql"
	_ "embed" // for the migrations
	"fmt"
	"strings"

	"github.com/semel-go/semel/store/internal/sqlstore"
)

//go:embed migrations/1_records.sql
var createRecords string

// A format's Mark is a column that tables of no other format have.
var recordsFormat = sqlstore.Format{Mark: "revision", Migrations: []string{createRecords}}

// versionsTable lists the tables that are ours. The file's user_version is left to its owner.
const versionsTable = "semel_versions"

const createVersions = "create table if not exists " + versionsTable +
	" (name text primary key collate nocase, version integer not null) strict;\n"

// A table is a name as the user wrote it.
type table string

func (t table) String() string { return quote(`"`, t) }

func (t table) validate() error {
	if name := strings.ToLower(string(t)); strings.ContainsRune(name, 0) || strings.HasPrefix(name, "sqlite_") || name == versionsTable {
		return fmt.Errorf("sqlite: Options.Table is %q, which is reserved or holds a NUL; choose another", string(t))
	}
	return nil
}

func quote(mark string, name table) string {
	return mark + strings.ReplaceAll(string(name), mark, mark+mark) + mark
}

// in puts the table's names into a statement.
func (t table) in(statement string) string {
	return strings.NewReplacer(
		"{table}", quote(`"`, t), "{index}", quote(`"`, t+"_expires"), "{name}", quote("'", t),
		"{held}", quote(`"`, t+"_held"), "{failed}", quote(`"`, t+"_failed"), "{releases}", quote(`"`, t+"_releases"),
	).Replace(statement)
}

// migrationSQL returns the steps after that version.
func (t table) migrationSQL(f sqlstore.Format, version int) string {
	return t.in(createVersions + "\n" + f.SQL(version, "insert or replace into "+versionsTable+" values ({name}, {version});\n"))
}

// MigrationSQL returns the SQL that creates the table, for those who run their own migrations.
func MigrationSQL(opts ...Options) (string, error) {
	options, err := optionsFrom(opts)
	if err != nil {
		return "", err
	}
	return table(options.Table).migrationSQL(recordsFormat, 0), nil
}

type querier interface {
	QueryRowContext(ctx context.Context, query string, arguments ...any) *sql.Row
}

// version is zero if there is no table.
func (t table) version(ctx context.Context, db querier, f sqlstore.Format) (int, error) {
	const exists = "exists (select 1 from sqlite_schema where name = ? collate nocase)"
	var present, listed bool
	err := db.QueryRowContext(ctx, "select "+exists+", "+exists, string(t), versionsTable).Scan(&present, &listed)
	if err != nil || !present {
		return 0, err
	}
	version := sqlstore.Foreign
	if listed {
		const query = "select coalesce(max(version), ?3) from " + versionsTable + " where name = ?1 and version > 0" +
			" and exists (select 1 from pragma_table_info(?1) where name = ?2)"
		err = db.QueryRowContext(ctx, query, string(t), f.Mark, sqlstore.Foreign).Scan(&version)
	}
	return version, err
}

// migrate brings the file and the table up to date. It changes nothing in a file that it refuses.
func (t table) migrate(ctx context.Context, db *sql.DB, f sqlstore.Format, inspect bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, longestWait, errWriterBusy)
	defer cancel()
	var outdated bool
	err := whileBusy(ctx, func() error {
		version, err := t.version(ctx, db, f)
		if err != nil {
			return err
		}
		if outdated, err = f.Outdated(t, version, inspect); err != nil || inspect {
			return err
		}
		// Of two processes that do this at once, one is refused without waiting.
		_, err = db.ExecContext(ctx, "pragma journal_mode = wal")
		return err
	})
	if err != nil || !outdated {
		return err
	}

	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after a commit
	version, err := t.version(ctx, tx, f)
	if err != nil {
		return err
	}
	if outdated, err := f.Outdated(t, version, false); !outdated {
		return err
	}
	if _, err := tx.ExecContext(ctx, t.migrationSQL(f, version)); err != nil {
		return err
	}
	return tx.Commit()
}
