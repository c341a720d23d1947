package storetest

import (
	"context"
	"database/sql"

	"github.com/semel-go/semel/store"
)

// SQLSubject returns the subject for a driver whose transactions come from db.
func SQLSubject(driver store.Driver, txDriver store.TxDriver[*sql.Tx], db *sql.DB) TxSubject[*sql.Tx] {
	return TxSubject[*sql.Tx]{
		Driver: driver, TxDriver: txDriver,
		Begin:    func(ctx context.Context) (*sql.Tx, error) { return db.BeginTx(ctx, nil) },
		Commit:   func(_ context.Context, tx *sql.Tx) error { return tx.Commit() },
		Rollback: func(_ context.Context, tx *sql.Tx) error { return tx.Rollback() },
		Exec: func(ctx context.Context, tx *sql.Tx, statements string) error {
			_, err := tx.ExecContext(ctx, statements)
			return err
		},
		LeaveRowsOpen: func(ctx context.Context, tx *sql.Tx, query string) error {
			_, err := tx.QueryContext(ctx, query)
			return err
		},
		Count: func(ctx context.Context, query string) (count int, err error) {
			err = db.QueryRowContext(ctx, query).Scan(&count)
			return count, err
		},
	}
}
