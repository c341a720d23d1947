package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/outbox"
)

// The values of --only.
const (
	onlyKeys   = "keys"
	onlyOutbox = "outbox"
)

func (a *app) migrateCommand() *cobra.Command {
	var (
		printOnly   bool
		only, table string
	)
	cmd := &cobra.Command{Use: "migrate", Short: "Create or upgrade the store's table or bucket, and its outbox", Args: cobra.NoArgs}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the SQL and connect to nothing; PostgreSQL's unless --store says otherwise")
	cmd.Flags().StringVar(&only, "only", "", "just one `PART`: keys or outbox")
	addOutboxFlag(cmd.Flags(), &table)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case only != "" && only != onlyKeys && only != onlyOutbox:
			return fmt.Errorf("--only is %q: give keys or outbox", only)
		case printOnly:
			return a.printMigration(only, table)
		}
		return a.withStore(cmd.Context(), open.StoreOptions{Inspect: only == onlyOutbox}, func(s *open.Backend) error {
			if hasOne := s.Postgres != nil || s.SQLite != nil; only != onlyKeys && (hasOne || only == onlyOutbox || table != "") {
				if _, err := s.Outbox(cmd.Context(), outbox.Options{Table: table}); err != nil {
					return err
				}
			}
			a.result(map[string]bool{"up_to_date": true}, func() { a.line("the store is up to date") })
			return nil
		})
	}
	return cmd
}

func (a *app) printMigration(only, table string) error {
	url := cmp.Or(a.storeURL, "postgres:")
	var parts []string
	if only != onlyOutbox {
		sql, err := open.MigrationSQL(url)
		if err != nil {
			return err
		}
		parts = append(parts, sql)
	}
	if only != onlyKeys {
		sql, err := open.OutboxMigrationSQL(url, table)
		if err != nil {
			return err
		}
		parts = append(parts, sql)
	}
	var err error
	sql := strings.Join(parts, "\n")
	a.result(map[string]string{"sql": sql}, func() { _, err = io.WriteString(a.stdout, sql) })
	return err
}
