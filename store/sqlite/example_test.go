package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/sqlite"
)

func ExampleOpen() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "billing")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	db, err := sqlite.Open(ctx, filepath.Join(dir, "billing.db"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	if _, err := db.Pool().ExecContext(ctx, "create table ledger (seq integer primary key, cents integer)"); err != nil {
		log.Fatal(err)
	}

	call := store.Call{Scope: store.Scope{Name: "billing"}, Key: "payment-1"}
	for range 2 {
		result, err := store.DoTx(ctx, db, call, func(ctx context.Context, tx *sql.Tx) (seq int, err error) {
			err = tx.QueryRowContext(ctx, "insert into ledger (cents) values (100) returning seq").Scan(&seq)
			return seq, err
		})
		fmt.Println(result.Value, result.Replayed, err)
	}
	// Output:
	// 1 false <nil>
	// 1 true <nil>
}
