package main

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
)

// chain runs this instance's part in each stage of a [chain].
func (w *worker) chain(ctx context.Context) error {
	if w.Store == inSQLite {
		return runChain(ctx, w, w.store.SQLite, execSQL)
	}
	return runChain(ctx, w, w.store.Postgres, execPgx)
}

func runChain[T any](ctx context.Context, w *worker, s store.TxBackend[T], exec func(context.Context, T, string, ...any) error) error {
	placed, err := outbox.New(ctx, s, outbox.Options{Table: placedOutbox})
	if err != nil {
		return err
	}
	billed, err := outbox.New(ctx, s, outbox.Options{Table: billedOutbox})
	if err != nil {
		return err
	}
	billedTopic := w.Name + billedSuffix
	far, err := open.Broker(ctx, w.BrokerURL, open.BrokerOptions{Topics: []string{billedTopic}})
	if err != nil {
		return err
	}
	defer far.Close()

	// Billing adds its event before it misbehaves, so that each failure has one to roll back.
	bill := consumer.Tx(s, func(ctx context.Context, tx T, m *consumer.Message) error {
		var p payment
		if err := m.JSON(&p); err != nil {
			return err
		}
		if err := errors.Join(exec(ctx, tx, "insert into billed values ($1)", p.Ref), billed.Add(ctx, tx, eventOf(p, billedTopic))); err != nil {
			return err
		}
		return w.misbehave(ctx, p)
	})
	book := consumer.Tx(s, func(ctx context.Context, tx T, m *consumer.Message) error {
		var p payment
		if err := m.JSON(&p); err != nil {
			return err
		}
		return exec(ctx, tx, insertEffect, w.row(p, store.Work{ID: m.ID})...)
	})
	billing := consumer.Config{
		Name: w.Name, Retry: retries, Timeout: handlerTimeout, ShutdownTimeout: 5 * lease, Batch: batchSize, OrderBy: consumer.Field("account"),
	}
	booking := billing
	booking.Name = billedTopic
	if w.Mode == modePublishAfter {
		connection, err := w.source.Publisher.Open(ctx)
		if err != nil {
			return err
		}
		defer connection.Close()
		bill, billing.Batch = w.publishAfterCommit(connection, billedTopic), 0
	}

	stages, ctx := errgroup.WithContext(ctx)
	stages.Go(func() error { return placed.Run(ctx, w.source.Publisher) })
	stages.Go(func() error { return billed.Run(ctx, w.source.Publisher) })
	// The instance is ready once both consumers have passed their start-up checks.
	stages.Go(func() error {
		return consumer.Run(ctx, booking, thenRun{far, func() {
			stages.Go(func() error { return consumer.Run(ctx, billing, w, bill) })
		}}, book)
	})
	return stages.Wait()
}

// thenRun is a source that calls next once it is open.
type thenRun struct {
	consumer.Source
	next func()
}

func (s thenRun) Open(ctx context.Context, sub consumer.Subscription) (consumer.Feed, error) {
	feed, err := s.Source.Open(ctx, sub)
	if err == nil {
		s.next()
	}
	return feed, err
}

// publishAfterCommit is billing with an inbox and no outbox. If it stops between its commit and
// the broker's acknowledgement, the retry is a duplicate, and the event is never sent.
func (w *worker) publishAfterCommit(connection outbox.Connection, topic string) consumer.Handler {
	return consumer.Lease(w.store, func(ctx context.Context, m *consumer.Message) error {
		var p payment
		if err := m.JSON(&p); err != nil {
			return err
		}
		if p.doomed() {
			return w.misbehave(ctx, p)
		}
		if isNew, err := inserted(w.ledger.ExecContext(ctx, markSeen, p.Ref)); !isNew {
			return err
		}
		if err := w.misbehave(ctx, p); err != nil {
			return err
		}
		event := eventOf(p, topic)
		event.Key, event.Headers = p.key(), consumer.Headers{{Name: keyHeader, Value: p.key()}}
		var reported error
		err := connection.Publish(ctx, []outbox.Event{event}, func(_ int, err error) { reported = err })
		return cmp.Or(reported, err)
	})
}
