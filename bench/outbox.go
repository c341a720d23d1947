package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/backoff"
)

// An outboxTrial has a relay running before its clock starts. It fails unless a consumer
// then finds each event once, in its key's order.
type outboxTrial struct {
	*trial
	*outboxSide
	to destination
}

func (t *trial) runOutbox(ctx context.Context) error {
	b, err := t.newBacklog(ctx, &t.cleanups)
	if err != nil {
		return err
	}
	o := outboxTrial{trial: t, to: b.(destination)}
	if o.outboxSide, err = t.openOutbox(ctx, o.to); err != nil {
		return err
	}
	relay := func(ctx context.Context, ready func()) error {
		ready()
		return o.relay(ctx)
	}
	return runInstances(ctx, []instance{relay}, func(ctx context.Context, begin func()) error {
		begin()
		switch t.outbox.work {
		case chains:
			return o.chain(ctx)
		case trickles:
			return o.trickle(ctx)
		}
		return o.drain(ctx)
	})
}

func (o outboxTrial) event(n int) byhand.Event {
	key, lane := o.plan.key(n), o.plan.account(n)
	return byhand.Event{Topic: o.to.topicOf(lane), Lane: lane, Message: byhand.Message{Key: key, Body: o.plan.body(n, key)}}
}

func (o outboxTrial) drain(ctx context.Context) error {
	earlier := o.outbox.behindSnapshot
	if earlier > 0 {
		snapshot, err := o.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
		if err != nil {
			return err
		}
		defer snapshot.Rollback(ctx) //nolint:errcheck // it wrote nothing
		if _, err := snapshot.Exec(ctx, "select pg_current_xact_id(), count(*) from semel_outbox"); err != nil {
			return err
		}
	}
	for round := 1; round <= earlier; round++ {
		if err := o.sendBacklog(ctx, round*o.messages, func(work func() error) error { return work() }); err != nil {
			return err
		}
	}
	if err := o.sendBacklog(ctx, (earlier+1)*o.messages, o.timed); err != nil {
		return err
	}
	return o.receive(ctx, int32(earlier+1), nil, func(context.Context) error { return nil })
}

// sendBacklog adds every event in one transaction. It gives measure the commit, and the wait
// until the broker has that many in all.
func (o outboxTrial) sendBacklog(ctx context.Context, total int, measure func(work func() error) error) error {
	tx, err := o.pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // it fails only after a commit
	for numbers := range slices.Chunk(o.plan.sent, 1000) {
		events := make([]byhand.Event, len(numbers))
		for i, n := range numbers {
			events[i] = o.event(int(n))
		}
		if err := o.add(ctx, tx, events...); err != nil {
			return err
		}
	}
	return measure(func() error {
		if err := tx.Commit(ctx); err != nil {
			return err
		}
		return o.awaitStored(ctx, total)
	})
}

// awaitStored looks often enough to be late by no more than 5 ms or 0.5%.
func (o outboxTrial) awaitStored(ctx context.Context, total int) error {
	for began := time.Now(); backoff.Sleep(ctx, max(5*time.Millisecond, time.Since(began)/200)); {
		if stored, err := o.to.stored(ctx); err != nil || stored >= total {
			return err
		}
	}
	return context.Cause(ctx)
}

// receive consumes the destination while send runs, and until it has that many copies of each event.
func (o outboxTrial) receive(ctx context.Context, copies int32, watch *stopwatch, send func(context.Context) error) error {
	receiver, name := newHandler(o.plan), newName()
	o.later(func(ctx context.Context) error { return o.to.forget(ctx, name) })
	run, err := o.to.byHand(&o.cleanups, byhand.Consumer{
		Name: name, Workers: 1, Batch: 1024, Prefetch: 4096, AckAll: true,
		Handle: func(_ context.Context, batch []byhand.Message) (err error) {
			for _, m := range batch {
				if watch != nil {
					watch.done(m.Key)
				}
				err = errors.Join(err, receiver.count(m.Key))
			}
			return err
		},
	})
	if err != nil {
		return err
	}
	total := int(copies) * o.messages
	err = runInstances(ctx, []instance{run}, func(ctx context.Context, begin func()) error {
		begin()
		err := send(ctx)
		for acknowledged := 0; err == nil && acknowledged < total && backoff.Sleep(ctx, 20*time.Millisecond); {
			acknowledged, err = o.to.acknowledged(ctx, name)
		}
		return errors.Join(err, context.Cause(ctx))
	})
	if err != nil {
		return err
	}
	for n := range receiver.effects {
		if got := receiver.effects[n].Load(); got != copies {
			return fmt.Errorf("wrong result: event %d arrived %d times, not %d", n, got, copies)
		}
	}
	if overtaken := receiver.overtaken.Load(); overtaken > 0 {
		return fmt.Errorf("wrong result: %d events arrived out of order", overtaken)
	}
	return nil
}

// trickle commits each event in a transaction that semel doesn't begin, which it hears of least.
func (o outboxTrial) trickle(ctx context.Context) error {
	watch := newStopwatch(o.messages)
	err := o.receive(ctx, 1, watch, func(ctx context.Context) error {
		return o.timed(func() error {
			awaitTurn := watch.pace(o.rate)
			for n := range o.messages {
				awaitTurn(n)
				if err := pgx.BeginFunc(ctx, o.pool, func(tx pgx.Tx) error {
					defer func() { watch.published[n].Store(int64(time.Since(watch.began))) }()
					return o.add(ctx, tx, o.event(n))
				}); err != nil {
					return err
				}
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	return watch.report(o.figures)
}

func (o outboxTrial) chain(ctx context.Context) error {
	from, err := o.openBacklog(ctx)
	if err != nil {
		return err
	}
	run, err := o.chainLink(ctx, from)
	if err != nil {
		return err
	}
	err = runInstances(ctx, []instance{run}, func(ctx context.Context, begin func()) error {
		return o.timed(func() error {
			begin()
			if err := o.awaitAcknowledgements(ctx, from, o.newPayments()); err != nil {
				return err
			}
			return o.awaitStored(ctx, o.messages)
		})
	})
	if err != nil {
		return err
	}
	if err := o.verify(ctx); err != nil {
		return fmt.Errorf("wrong result: %w", err)
	}
	return o.receive(ctx, 1, nil, func(context.Context) error { return nil })
}

// chainLink is a consumer that books each payment, and passes it on as an event.
func (o outboxTrial) chainLink(ctx context.Context, from backlog) (instance, error) {
	passOn := func(m byhand.Message) byhand.Event {
		n, _ := paymentOf(m.Key) // The handler has accepted the key.
		lane := o.plan.account(n)
		return byhand.Event{Topic: o.to.topicOf(lane), Lane: lane, Message: m}
	}
	if o.who == semel {
		return o.runSemel(from, consumer.Tx(o.semel, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			if err := o.handler.handle(ctx, byhand.PgxTx(tx), m.Key, m.Body); err != nil {
				return err
			}
			return o.add(ctx, tx, passOn(byhand.Message{Key: m.Key, Body: m.Body}))
		}), nil)
	}
	inbox, err := o.openGuard(ctx)
	if err != nil {
		return nil, err
	}
	return from.byHand(&o.cleanups, byhand.Consumer{
		Name: o.name, Workers: o.workers, Batch: 1, Prefetch: 2048,
		Handle: func(ctx context.Context, one []byhand.Message) error {
			return inbox(ctx, one[0].Key, func(ctx context.Context, tx byhand.Tx) error {
				if err := o.handler.handle(ctx, tx, one[0].Key, one[0].Body); err != nil {
					return err
				}
				return o.byHand.Add(ctx, tx, passOn(one[0]))
			})
		},
	})
}
