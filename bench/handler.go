package main

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/bench/internal/byhand"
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
	job   job
	takes time.Duration
	// service is set for the job that calls one, and slots where the handler has to limit its own concurrency.
	service *service
	slots   chan struct{}

	failed  []atomic.Bool  // by payment
	effects []atomic.Int32 // by payment
	latest  []atomic.Int32 // by lane
	// reached counts the payments that have had an effect, and overtaken those of
	// them that came after a later one of their lane.
	reached, overtaken atomic.Int64
}

func newHandler(p *plan) *handler {
	return &handler{
		plan:   p,
		failed: make([]atomic.Bool, len(p.payments)), effects: make([]atomic.Int32, len(p.payments)),
		latest: make([]atomic.Int32, p.lanes),
	}
}

// handle counts the payment and does the job. It gets a transaction unless it runs under a lease.
func (h *handler) handle(ctx context.Context, tx byhand.Tx, key string, body []byte) error {
	if h.slots != nil {
		h.slots <- struct{}{}
		defer func() { <-h.slots }()
	}
	switch err := h.count(key); {
	case err != nil:
		return err
	case h.service != nil:
		return h.service.post(ctx, key, body)
	case tx == nil:
		return nil
	}
	var p payment
	if err := json.Unmarshal(body, &p); err != nil {
		return err
	}
	return book(ctx, tx, h.job, p)
}

// handleBatch inserts the ledger rows of n messages in one statement.
func (h *handler) handleBatch(ctx context.Context, tx byhand.Tx, n int, message func(i int) byhand.Message) error {
	accounts, cents, refs := make([]string, n), make([]int64, n), make([]string, n)
	for i := range n {
		m := message(i)
		if err := h.count(m.Key); err != nil {
			return err
		}
		var p payment
		if err := json.Unmarshal(m.Body, &p); err != nil {
			return err
		}
		accounts[i], cents[i], refs[i] = p.Account, p.Cents, p.Ref
	}
	_, err := tx.Exec(ctx, insertRows, accounts, cents, refs)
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
