package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
)

// In a chain, payments pass through two outboxes and two consumers before they reach the ledger:
//
//	producer → placedOutbox → topic NAME → billing → billedOutbox → topic NAME_billed → ledger
//
// The harness is the producer. Each instance runs both relays and both consumers.
const (
	placedOutbox, billedOutbox = "placed_outbox", "billed_outbox"
	billedSuffix               = "_billed"

	// writers is how many of the producer's transactions overlap, so that IDs commit out of order.
	writers       = 4
	paymentsPerTx = 8
)

// A chain is a broker whose payments are sent through an outbox.
type chain struct {
	// placed and billed are the topics.
	placed, billed broker
	topic          string

	db  *sql.DB
	box *outbox.Outbox[*sql.Tx]
	// outboxes are in the order in which a payment passes them.
	outboxes [2]*outbox.Table
	sent     map[int]bool
}

// buildChain puts a chain in the place of the rig's broker.
func (r *rig) buildChain(ctx context.Context, c combination) (err error) {
	ch := &chain{placed: r.broker, topic: r.name, sent: map[int]bool{}}
	if c.Broker == onKafka {
		ch.billed, err = newKafka(ctx, r.broker.(*kafkaBroker).addrs, r.name+billedSuffix)
	} else {
		ch.billed, err = newJetStream(ctx, r.brokerURL, r.name+billedSuffix, 1)
	}
	if err != nil {
		return err
	}
	r.own(ch.billed)
	backend, err := open.Store(ctx, r.storeURL, open.StoreOptions{Store: store.Options{PurgeEvery: -1, Logger: slog.New(slog.DiscardHandler)}})
	if err != nil {
		return err
	}
	r.own(backend)

	var txs store.TxBackend[*sql.Tx] = backend.SQLite
	if ch.db = r.ledger.DB; c.Store == inSQLite {
		ch.db = backend.SQLite.Pool()
	} else if txs, err = backend.Postgres.SQL(ctx, ch.db); err != nil {
		return err
	}
	if ch.box, err = outbox.New(ctx, txs, outbox.Options{Table: placedOutbox}); err != nil {
		return err
	}
	ch.outboxes[0] = ch.box.Table
	if ch.outboxes[1], err = backend.Outbox(ctx, outbox.Options{Table: billedOutbox}); err != nil {
		return err
	}
	r.broker = ch
	_, err = ch.db.ExecContext(ctx, "create table placed (ref bigint primary key); create table billed (ref bigint)")
	return err
}

func eventOf(p payment, topic string) outbox.Event {
	return outbox.Event{Topic: topic, RecordKey: p.Account, Body: p.body()}
}

// send leaves the copies out: with an outbox, a producer has no cause to resend.
func (c *chain) send(ctx context.Context, payments []payment) (sent []sending, err error) {
	var shares [writers][]payment
	for _, p := range payments {
		if !c.sent[p.Ref] {
			share := &shares[crc32.ChecksumIEEE([]byte(p.Account))%writers]
			*share, sent, c.sent[p.Ref] = append(*share, p), append(sent, sending{Ref: p.Ref}), true
		}
	}
	var writing errgroup.Group
	for _, share := range shares {
		writing.Go(func() error {
			for some := range slices.Chunk(share, paymentsPerTx) {
				for err := c.place(ctx, some); err != nil; err = c.place(ctx, some) {
					if sleep(ctx, pollInterval) != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	return sent, writing.Wait()
}

// place commits the payments' events, unless an earlier try did. On the way it adds two events
// with no ref: one in a transaction that it rolls back, and one under such a savepoint.
func (c *chain) place(ctx context.Context, payments []payment) error {
	undone := eventOf(payment{Account: payments[0].Account}, c.topic)
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := errors.Join(c.box.Add(ctx, tx, undone), tx.Rollback()); err != nil {
		return err
	}

	if tx, err = c.db.BeginTx(ctx, nil); err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after a commit
	if isNew, err := inserted(tx.ExecContext(ctx, "insert into placed values ($1) on conflict do nothing", payments[0].Ref)); !isNew {
		return err
	}
	exec := func(statement string) error { _, err := tx.ExecContext(ctx, statement); return err }
	events := make([]outbox.Event, len(payments))
	for i, p := range payments {
		events[i] = eventOf(p, c.topic)
	}
	if err := errors.Join(exec("savepoint undone"), c.box.Add(ctx, tx, undone), exec("rollback to undone"), c.box.Add(ctx, tx, events...)); err != nil {
		return err
	}
	return tx.Commit()
}

func inserted(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n > 0, err
}

// backlog looks at each stage before the next, so a payment that moves on meanwhile is still seen.
func (c *chain) backlog(ctx context.Context) (int64, error) {
	for i, topic := range []broker{c.placed, c.billed} {
		status, err := c.outboxes[i].Status(ctx)
		if err != nil || status.Backlog > 0 {
			return 0, errors.Join(err, fmt.Errorf("%s: %+v", c.outboxes[i].Name(), status))
		}
		if left, err := topic.backlog(ctx); err != nil || left > 0 {
			return left, err
		}
	}
	return 0, nil
}

// relay returns the host and process ID of the instance that relays one of the outboxes, if it can.
func (c *chain) relay(ctx context.Context, which int) string {
	status, _ := c.outboxes[which].Status(ctx)
	return status.Relay
}

func (*chain) seal(context.Context) error { return nil }

// commits is empty, because the relays and not the harness know the payments' offsets.
func (*chain) commits() []commit { return nil }

// Close has nothing to do: the rig owns the parts.
func (*chain) Close() error { return nil }
