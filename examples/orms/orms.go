// Package orms shows a transactional handler on each of sqlx, GORM and sqlc. Each books a
// payment and reads the balance, in the transaction that records the message's key.
package orms

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"gorm.io/gorm"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/examples/orms/ledger"
	"github.com/semel-go/semel/store"
)

// An Entry is a row of the table entries, and the body of a message.
type Entry struct {
	Ref   string `json:"ref"`
	Cents int64  `json:"cents"`
}

// A check is the rest of a handler. Its error undoes the booking.
type check func(balance int64) error

func onSQLX(txs store.TxBackend[*sql.Tx], db *sqlx.DB, check check) consumer.Handler {
	// A wrapped transaction has no driver name, so say which placeholders go with none.
	sqlx.BindDriver("", sqlx.BindType(db.DriverName()))

	return consumer.Tx(txs, func(ctx context.Context, sqlTx *sql.Tx, m *consumer.Message) error {
		tx := &sqlx.Tx{Tx: sqlTx, Mapper: db.Mapper}

		var entry Entry
		if err := m.JSON(&entry); err != nil {
			return err
		}
		if _, err := tx.NamedExecContext(ctx, "insert into entries (ref, cents) values (:ref, :cents)", entry); err != nil {
			return err
		}
		var total struct{ Balance int64 }
		if err := tx.GetContext(ctx, &total, "select sum(cents) as balance from entries"); err != nil {
			return err
		}
		return check(total.Balance)
	})
}

func onGORM(txs store.TxBackend[*sql.Tx], db *gorm.DB, check check) consumer.Handler {
	return consumer.Tx(txs, func(ctx context.Context, sqlTx *sql.Tx, m *consumer.Message) error {
		tx := db.Session(&gorm.Session{Context: ctx, NewDB: true})
		tx.Statement.ConnPool = sqlTx

		var entry Entry
		if err := m.JSON(&entry); err != nil {
			return err
		}
		// Code that opens a transaction of its own gets a savepoint.
		if err := tx.Transaction(func(tx *gorm.DB) error { return tx.Create(&entry).Error }); err != nil {
			return err
		}
		var balance int64
		if err := tx.Model(&Entry{}).Select("sum(cents)").Scan(&balance).Error; err != nil {
			return err
		}
		return check(balance)
	})
}

func onSQLC(db store.TxBackend[pgx.Tx], check check) consumer.Handler {
	return consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		queries := ledger.New(tx)

		var entry Entry
		if err := m.JSON(&entry); err != nil {
			return err
		}
		if err := queries.Book(ctx, ledger.BookParams(entry)); err != nil {
			return err
		}
		balance, err := queries.Balance(ctx)
		if err != nil {
			return err
		}
		return check(balance)
	})
}
