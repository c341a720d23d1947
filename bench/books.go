package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/semel-go/semel/bench/internal/byhand"
)

// The handler's own tables.
const (
	createLedger = `create table ledger (account text not null, cents bigint not null, ref text not null)`
	insertRow    = `insert into ledger values ($1, $2, $3)`
	insertRows   = `insert into ledger select * from unnest($1::text[], $2::bigint[], $3::text[])`

	createAccounts = `create table accounts (id text primary key, balance bigint not null)`
	openAccounts   = `insert into accounts select 'a' || n, 0 from generate_series(0, $1::int - 1) n`
	lockBalance    = `select balance from accounts where id = $1 for update`
	setBalance     = `update accounts set balance = $2 where id = $1`
	addToBalance   = `update accounts set balance = balance + $2 where id = $1`

	sharedRows = 20
)

func (j job) hasAccounts() bool { return j == updatesAccount || j == updatesSharedRow }

// createBooks also drops what an earlier run left in a large store.
func createBooks(ctx context.Context, db byhand.DB, s setup) error {
	_, err := db.Exec(ctx, `drop table if exists ledger; drop table if exists accounts; `+createLedger)
	if err != nil || !s.job.hasAccounts() {
		return err
	}
	if _, err := db.Exec(ctx, createAccounts); err != nil {
		return err
	}
	_, err = db.Exec(ctx, openAccounts, max(s.lanes, sharedRows))
	return err
}

// book does a job's writes for one payment.
func book(ctx context.Context, tx byhand.Tx, j job, p payment) (err error) {
	switch j {
	case addsRow, callsService: // These change no balance.
	case updatesAccount:
		var balance int64
		if err = tx.QueryRow(ctx, lockBalance, p.Account).Scan(&balance); err == nil {
			_, err = tx.Exec(ctx, setBalance, p.Account, balance+p.Cents)
		}
	case updatesSharedRow:
		_, err = tx.Exec(ctx, addToBalance, "a"+strconv.FormatInt(p.Cents%sharedRows, 10), p.Cents)
	}
	if err == nil {
		_, err = tx.Exec(ctx, insertRow, p.Account, p.Cents, p.Ref)
	}
	return err
}

func verifyLedger(ctx context.Context, db byhand.DB, want int) error {
	var rows, payments int
	if err := db.QueryRow(ctx, `select count(*), count(distinct ref) from ledger`).Scan(&rows, &payments); err != nil {
		return err
	}
	if rows != want || payments != want {
		return fmt.Errorf("the ledger has %d rows for %d payments, not one each for %d", rows, payments, want)
	}
	return nil
}

func verifyBalances(ctx context.Context, db byhand.DB, j job) error {
	if !j.hasAccounts() {
		return nil
	}
	var held, booked int64
	if err := db.QueryRow(ctx, `select (select sum(balance) from accounts), (select sum(cents) from ledger)`).Scan(&held, &booked); err != nil {
		return err
	}
	if held != booked {
		return fmt.Errorf("the accounts hold %d cents, and the ledger has %d", held, booked)
	}
	return nil
}
