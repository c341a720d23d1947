package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/sqlite"
)

// A service has a database of its own, with its keys, its outbox and its orders.
type service struct {
	name string
	db   *sqlite.DB
	box  *outbox.Outbox[*sql.Tx]

	stumbled sync.Map
	failures atomic.Int64
}

// openService gives the orders no unique constraint, which could hide a repeat.
func openService(ctx context.Context, dir, name string) (*service, error) {
	db, err := sqlite.Open(ctx, filepath.Join(dir, name+".db"), sqlite.Options{Store: store.Options{Logger: slog.New(slog.DiscardHandler)}})
	if err != nil {
		return nil, err
	}
	box, err := outbox.New(ctx, db)
	if err == nil {
		_, err = db.Pool().ExecContext(ctx, "create table orders (row integer primary key, number integer, customer text, receipt text)")
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &service{name: name, db: db, box: box}, nil
}

// stumble fails some orders the first time, after their work is done.
func (s *service) stumble(o order) error {
	if _, again := s.stumbled.LoadOrStore(o.Number, true); again || o.Number%failEvery != 0 {
		return nil
	}
	s.failures.Add(1)
	return errors.New("something went wrong")
}

type tally struct{ orders, doubled, outOfOrder int }

func (s *service) tally(ctx context.Context) (t tally, err error) {
	err = s.db.Pool().QueryRowContext(ctx, `
		select count(distinct number), count(*) - count(distinct number), count(*) filter (where number < previous)
		from (select number, lag(number) over (partition by customer order by row) as previous from orders)`,
	).Scan(&t.orders, &t.doubled, &t.outOfOrder)
	return t, err
}

// A gateway stands for another company's API. It counts every call, repeats included.
type gateway struct{ charges atomic.Int64 }

func (g *gateway) charge(_ context.Context, idempotencyKey string) (receipt string, err error) {
	g.charges.Add(1)
	return "receipt-" + idempotencyKey, nil
}
