package main

import (
	"context"
	"database/sql"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

// bindings are the trial's handler behind each of semel's interfaces.
type bindings struct {
	consumer  consumer.Handler
	do        callFunc
	watermill message.HandlerFunc
}

// bind opens a store, and binds the handler to it in the trial's mode. A pool for
// transactions is warmed, as the baseline's is.
func (t *trial) bind(ctx context.Context) (bindings, error) {
	backend, err := t.openSemel(ctx)
	switch {
	case err != nil:
		return bindings{}, err
	case t.mode == underLease:
		return t.bindLease(backend), nil
	case t.store == onSQLite:
		return bindTx(t, backend.SQLite, byhand.SQLTx), nil
	case !t.databaseSQL:
		return bindTx(t, backend.Postgres, func(tx pgx.Tx) byhand.Tx { return byhand.PgxTx(tx) }), byhand.WarmPgx(ctx, backend.Postgres.Pool())
	}
	db, err := sql.Open("pgx", t.storeURL)
	if err != nil {
		return bindings{}, err
	}
	t.closeLater(db)
	if err := byhand.WarmSQL(ctx, db, int(backend.Postgres.Pool().Config().MaxConns)); err != nil {
		return bindings{}, err
	}
	transactions, err := backend.Postgres.SQL(ctx, db)
	if err != nil {
		return bindings{}, err
	}
	return bindTx(t, transactions, byhand.SQLTx), nil
}

func (t *trial) bindLease(backend store.Backend) bindings {
	return bindings{
		consumer: consumer.Lease(backend, func(ctx context.Context, m *consumer.Message) error {
			return t.handler.handle(ctx, nil, m.Key, m.Body)
		}),
		do: func(ctx context.Context, key string, body []byte) error {
			_, err := store.Do(ctx, backend, t.storeCall(key, body), func(ctx context.Context) ([]byte, error) {
				return nil, t.handler.handle(ctx, nil, key, body)
			})
			return err
		},
		watermill: watermill.Middleware(backend, t.watermillConfig())(t.watermillHandler(noTx)),
	}
}

func bindTx[T any](t *trial, backend store.TxBackend[T], adapt func(T) byhand.Tx) bindings {
	b := bindings{
		consumer: consumer.Tx(backend, func(ctx context.Context, tx T, m *consumer.Message) error {
			return t.handler.handle(ctx, adapt(tx), m.Key, m.Body)
		}),
		do: func(ctx context.Context, key string, body []byte) error {
			_, err := store.DoTx(ctx, backend, t.storeCall(key, body), func(ctx context.Context, tx T) ([]byte, error) {
				return nil, t.handler.handle(ctx, adapt(tx), key, body)
			})
			return err
		},
		watermill: watermill.TxMiddleware(backend, t.watermillConfig())(t.watermillHandler(func(ctx context.Context) byhand.Tx {
			tx, _ := watermill.TxFrom[T](ctx)
			return adapt(tx)
		})),
	}
	if t.routed {
		typed := consumer.Tx(backend, consumer.TypedTx(consumer.JSON, func(ctx context.Context, tx T, p *payment, m *consumer.Message) error {
			if err := t.handler.count(m.Key); err != nil {
				return err
			}
			return book(ctx, adapt(tx), t.handler.job, *p)
		}))
		b.consumer = consumer.Route(consumer.Header(byhand.KeyHeader), consumer.Routes{"another kind": consumer.Skip, consumer.Others: typed})
	}
	if t.mode == inTxBatch {
		b.consumer = consumer.TxBatch(backend, func(ctx context.Context, tx T, batch []*consumer.Message) error {
			return t.handler.handleBatch(ctx, adapt(tx), len(batch), func(i int) byhand.Message {
				return byhand.Message{Key: batch[i].Key, Body: batch[i].Body}
			})
		})
	}
	return b
}

func (t *trial) storeCall(key string, body []byte) store.Call {
	return store.Call{Scope: store.Scope{Name: t.name}, Key: key, Payload: body}
}

func (t *trial) watermillConfig() watermill.Config {
	if t.noFingerprint {
		return watermill.Config{Name: t.name, Key: consumer.Header(byhand.KeyHeader), Fingerprint: store.Fingerprinting{Off: true}}
	}
	return watermill.Config{Name: t.name}
}

func (t *trial) semelInstance(ctx context.Context, b backlog, watch *stopwatch) (instance, error) {
	bound, err := t.bind(ctx)
	if err != nil {
		return nil, err
	}
	return t.runSemel(b, bound.consumer, watch)
}

func (t *trial) runSemel(b backlog, handler consumer.Handler, watch *stopwatch) (instance, error) {
	source, err := b.source(&t.cleanups)
	config := consumer.Config{Name: t.name}
	if t.mode == inSharedTx {
		config.Batch = sharedBatch
	}
	return func(ctx context.Context, ready func()) error {
		return consumer.Run(ctx, config, heldSource{source, ready, watch}, handler)
	}, err
}

// A heldSource calls ready once it is open, which is before it fetches.
type heldSource struct {
	consumer.Source
	ready func()
	watch *stopwatch
}

func (s heldSource) Open(ctx context.Context, sub consumer.Subscription) (consumer.Feed, error) {
	feed, err := s.Source.Open(ctx, sub)
	if err != nil {
		return nil, err
	}
	s.ready()
	if s.watch != nil {
		return watchedFeed{feed, s.watch}, nil
	}
	return feed, nil
}
