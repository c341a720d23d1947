package main

import (
	"context"
	"database/sql"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"
)

const sqliteScheme = "sqlite:"

// A ledger is where handlers' effects land. It has no constraint that could hide a repeat.
type ledger struct {
	*sql.DB
	// serial is the type of a column that numbers the rows as they are inserted.
	serial string
}

// An effect is one row of the ledger.
type effect struct {
	Seq int64
	Ref int
	// ID and Fence are what the handler was given to pass downstream.
	ID       string
	Fence    int64
	Instance int
	At       time.Time
}

const insertEffect = `insert into ledger (ref, id, fence, instance, at) values ($1, $2, $3, $4, $5)`

func openLedger(url string) (*ledger, error) {
	if path, ok := strings.CutPrefix(url, sqliteScheme); ok {
		db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(60000)")
		return &ledger{db, "integer primary key"}, err
	}
	db, err := sql.Open("pgx", url)
	return &ledger{db, "bigserial"}, err
}

// create makes the ledger, the table of the controls' keys, and Watermill's poison queue.
func (l *ledger) create(ctx context.Context) error {
	_, err := l.ExecContext(ctx, `
		create table ledger (seq `+l.serial+`, ref bigint, id text, fence bigint, instance bigint, at bigint);
		create table seen (ref bigint primary key);
		create table poisoned (body text, error text)`)
	return err
}

func (l *ledger) effects(ctx context.Context) ([]effect, error) {
	return query(ctx, l, "select seq, ref, id, fence, instance, at from ledger order by seq",
		func(rows *sql.Rows) (e effect, err error) {
			var at int64
			err = rows.Scan(&e.Seq, &e.Ref, &e.ID, &e.Fence, &e.Instance, &at)
			e.At = time.Unix(0, at)
			return e, err
		})
}

func (l *ledger) poisoned(ctx context.Context) ([]letter, error) {
	return query(ctx, l, "select body, error from poisoned", func(rows *sql.Rows) (letter, error) {
		var body, cause string
		if err := rows.Scan(&body, &cause); err != nil {
			return letter{}, err
		}
		return newLetter([]byte(body), cause)
	})
}

func query[T any](ctx context.Context, l *ledger, statement string, scan func(*sql.Rows) (T, error)) ([]T, error) {
	rows, err := l.QueryContext(ctx, statement)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		row, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
