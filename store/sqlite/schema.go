package sqlite

import (
	"context"
	"database/sql"
	_ "embed" // for the migrations
	"fmt"
	"strings"

	"github.com/semel-go/semel/store"
)

//go:embed migrations/1_records.sql
var createRecords string

// A format is one of the kinds of table that semel keeps.
type format struct {
	// column is one that tables of no other format have.
	column string
	// migrations[n] takes the table from version n to the next. A released one never changes.
	migrations []string
}

var recordsFormat = format{"revision", []string{createRecords}}

// versionsTable lists the tables that are ours. The file's user_version is left to its owner.
const versionsTable = "semel_versions"

const createVersions = "create table if not exists " + versionsTable +
	" (name text primary key collate nocase, version integer not null) strict;\n"

// A table is a name as the user wrote it.
type table string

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
func (t table) migrationSQL(f format, version int) string {
	steps := []string{createVersions}
	for ; version < len(f.migrations); version++ {
		steps = append(steps, f.migrations[version], fmt.Sprintf("insert or replace into %s values ({name}, %d);\n", versionsTable, version+1))
	}
	return t.in(strings.Join(steps, "\n"))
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
func (t table) version(ctx context.Context, db querier, f format) (int, error) {
	const exists = "exists (select 1 from sqlite_schema where name = ? collate nocase)"
	var present, listed bool
	err := db.QueryRowContext(ctx, "select "+exists+", "+exists, string(t), versionsTable).Scan(&present, &listed)
	if err != nil || !present {
		return 0, err
	}
	version := 0
	if listed {
		const query = "select coalesce(max(version), 0) from " + versionsTable + " where name = ?1" +
			" and exists (select 1 from pragma_table_info(?1) where name = ?2)"
		if err := db.QueryRowContext(ctx, query, string(t), f.column).Scan(&version); err != nil {
			return 0, err
		}
	}
	switch {
	case version < 1:
		return 0, fmt.Errorf("%w: sqlite: the table %q exists and is not semel's; choose another Options.Table", store.ErrUnusable, string(t))
	case version > len(f.migrations):
		return 0, fmt.Errorf("%w: the table %q is at version %d, and this release knows %d", store.ErrNewerFormat, string(t), version, len(f.migrations))
	}
	return version, nil
}

// migrate brings the file and the table up to date. It changes nothing in a file that it refuses.
func (t table) migrate(ctx context.Context, db *sql.DB, f format, inspect bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errWriterBusy)
	defer cancel()
	var version int
	err := whileBusy(ctx, func() (err error) {
		if version, err = t.version(ctx, db, f); err != nil || inspect {
			return err
		}
		// Of two processes that do this at once, one is refused without waiting.
		_, err = db.ExecContext(ctx, "pragma journal_mode = wal")
		return err
	})
	if err != nil || version == len(f.migrations) {
		return err
	}
	if inspect {
		return fmt.Errorf("%w: sqlite: the table %q is missing or out of date; correct its name, or run `semel migrate`", store.ErrUnusable, string(t))
	}

	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after a commit
	if version, err = t.version(ctx, tx, f); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, t.migrationSQL(f, version)); err != nil {
		return err
	}
	return tx.Commit()
}
