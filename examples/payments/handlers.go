package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
)

type payment struct {
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
	Ref     string `json:"ref"`
}

// parsePayment fails permanently, also for JSON such as null or {}, which would book a blank row.
func parsePayment(m *consumer.Message) (payment, error) {
	var p payment
	if err := m.JSON(&p); err != nil {
		return p, err
	}
	if p == (payment{}) {
		return p, retry.Permanent(errors.New("the body is no payment: it has no account, cents or ref"))
	}
	return p, nil
}

const insertPayment = `insert into ledger (account, cents, ref) values ($1, $2, $3)`

// payInTx commits the row, its event and the message's key together, so they happen exactly once.
func payInTx(events emitter[pgx.Tx]) func(context.Context, pgx.Tx, *consumer.Message) error {
	return func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		p, err := parsePayment(m)
		if err != nil {
			return err // permanent, so a dead letter at once
		}
		if _, err := tx.Exec(ctx, insertPayment, p.Account, p.Cents, p.Ref); err != nil {
			return err // passing, so tried again
		}
		return events.add(ctx, tx, events.of(p, m))
	}
}

// payInBatch is payInTx with one statement for many payments.
func payInBatch(events emitter[pgx.Tx]) func(context.Context, pgx.Tx, []*consumer.Message) error {
	return func(ctx context.Context, tx pgx.Tx, batch []*consumer.Message) error {
		booked := make([]outbox.Event, len(batch))
		accounts, cents, refs := make([]string, len(batch)), make([]int64, len(batch)), make([]string, len(batch))
		for i, m := range batch {
			p, err := parsePayment(m)
			if err != nil {
				return err // the batch is split until this message is alone
			}
			accounts[i], cents[i], refs[i], booked[i] = p.Account, p.Cents, p.Ref, events.of(p, m)
		}
		_, err := tx.Exec(ctx, `
			insert into ledger (account, cents, ref)
			select account, cents, ref
			from unnest($1::text[], $2::bigint[], $3::text[]) with ordinality as batch (account, cents, ref, place)
			order by place`, accounts, cents, refs)
		if err != nil {
			return err
		}
		return events.add(ctx, tx, booked...)
	}
}

// payInSQLite is payInTx on database/sql.
func payInSQLite(events emitter[*sql.Tx]) func(context.Context, *sql.Tx, *consumer.Message) error {
	return func(ctx context.Context, tx *sql.Tx, m *consumer.Message) error {
		p, err := parsePayment(m)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, insertPayment, p.Account, p.Cents, p.Ref); err != nil {
			return err
		}
		return events.add(ctx, tx, events.of(p, m))
	}
}

// payUnderLease writes outside the store, as a call to an API would. If the process dies between
// the insert and the key's commit, the row repeats; a unique column holding m.ID would prevent that.
func payUnderLease(ledger *pgxpool.Pool) func(context.Context, *consumer.Message) error {
	return func(ctx context.Context, m *consumer.Message) error {
		p, err := parsePayment(m)
		if err != nil {
			return err
		}
		_, err = ledger.Exec(ctx, insertPayment, p.Account, p.Cents, p.Ref)
		return err
	}
}
