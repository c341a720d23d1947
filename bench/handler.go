package main

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/consumer"
)

const (
	createLedger = `create table ledger (account text not null, cents bigint not null, ref text not null)`
	insertRow    = `insert into ledger values ($1, $2, $3)`
	insertRows   = `insert into ledger select * from unnest($1::text[], $2::bigint[], $3::text[])`
)

var errPlanned = fmt.Errorf("a planned failure: %w", byhand.ErrTryAgain)

type payment struct {
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
	Ref     string `json:"ref"`
}

// A handler is the work that both sides do, and the witness of it.
type handler struct {
	plan  *plan
	takes time.Duration

	failed  []atomic.Bool  // by payment
	effects []atomic.Int32 // by payment
	latest  []atomic.Int32 // by lane
	// reached counts the payments that have had an effect, and overtaken those of
	// them that came after a later one of their lane.
	reached, overtaken atomic.Int64
}

func newHandler(p *plan, takes time.Duration) *handler {
	return &handler{
		plan: p, takes: takes,
		failed: make([]atomic.Bool, len(p.payments)), effects: make([]atomic.Int32, len(p.payments)),
		latest: make([]atomic.Int32, p.lanes),
	}
}

// handle counts the payment. In a transaction it also decodes it and inserts a row.
func (h *handler) handle(ctx context.Context, exec byhand.Exec, key string, body []byte) error {
	if err := h.count(key); err != nil || exec == nil {
		return err
	}
	var p payment
	if err := json.Unmarshal(body, &p); err != nil {
		return err
	}
	_, err := exec(ctx, insertRow, p.Account, p.Cents, p.Ref)
	return err
}

func (h *handler) handleBatch(ctx context.Context, exec byhand.Exec, batch []*consumer.Message) error {
	accounts, cents, refs := make([]string, len(batch)), make([]int64, len(batch)), make([]string, len(batch))
	for i, m := range batch {
		if err := h.count(m.Key); err != nil {
			return err
		}
		var p payment
		if err := json.Unmarshal(m.Body, &p); err != nil {
			return err
		}
		accounts[i], cents[i], refs[i] = p.Account, p.Cents, p.Ref
	}
	_, err := exec(ctx, insertRows, accounts, cents, refs)
	return err
}

func (h *handler) count(key string) error {
	n, err := paymentOf(key)
	if err != nil || n < 0 || n >= len(h.effects) {
		return fmt.Errorf("the key %q was never sent", key)
	}
	time.Sleep(h.takes)
	planned := h.plan.payments[n]
	if planned.failsOnce && !h.failed[n].Swap(true) {
		return errPlanned
	}
	if h.effects[n].Add(1) == 1 {
		h.reached.Add(1)
		if h.latest[planned.lane].Swap(int32(n)) > int32(n) {
			h.overtaken.Add(1)
		}
	}
	return nil
}

// verify checks the effects that the handler saw against those that the side should have had.
func (h *handler) verify(s side) error {
	for n, planned := range h.plan.payments {
		want, got := int32(1), h.effects[n].Load()
		switch {
		case s.rewound:
			want = 0
		case s.who == noDedup:
			want = planned.copies
		case s.mode != underLease:
			got = min(got, 1) // A transaction may start over. The ledger has the effects.
		}
		if got != want {
			return fmt.Errorf("payment %d had its effect %d times, not %d", n, got, want)
		}
	}
	// JetStream keeps no order across instances, and callers have none.
	if overtaken := h.overtaken.Load(); overtaken > 0 && s.hasBroker() && s.instances == 1 {
		return fmt.Errorf("%d payments were handled out of order", overtaken)
	}
	return nil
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
