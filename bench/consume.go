package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/backoff"
)

// A backlog is a stream or a topic, made for one workload.
type backlog interface {
	// publish sends one message and doesn't wait. flush waits until the broker has them all.
	publish(ctx context.Context, lane, key string, body []byte) error
	flush(ctx context.Context) error

	// source and byHand each give a consumer connections of its own.
	source(owner *cleanups) (source, error)
	byHand(owner *cleanups, c byhand.Consumer) (instance, error)

	// acknowledged asks the broker how many messages the consumer has settled, with none open before them.
	acknowledged(ctx context.Context, name string) (int, error)
	// forget removes all that the broker keeps under a consumer's name.
	forget(ctx context.Context, name string) error
}

type source interface {
	consumer.Source
	DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error)
}

// An instance consumes until ctx ends. It calls ready between set-up and its first fetch.
type instance func(ctx context.Context, ready func()) error

func (t *trial) newBacklog(ctx context.Context, owner *cleanups) (backlog, error) {
	if t.route == viaKafka {
		return t.lab.newTopic(ctx, owner, t.partitions)
	}
	return t.lab.newStream(ctx, owner, jetstream.LimitsPolicy)
}

// openBacklog returns the published backlog, or an empty one if the trial publishes as it goes.
func (t *trial) openBacklog(ctx context.Context) (b backlog, err error) {
	if t.rate > 0 {
		b, err = t.newBacklog(ctx, &t.cleanups)
	} else {
		b, err = remember(t.lab.backlogs, backlogKey{t.workload, t.route}, func() (backlog, error) {
			b, err := t.newBacklog(ctx, &t.lab.cleanups)
			if err != nil {
				return nil, err
			}
			return b, t.publish(ctx, b, func(int) {})
		})
	}
	if err != nil {
		return nil, fmt.Errorf("make the backlog: %w", err)
	}
	t.later(func(ctx context.Context) error { return b.forget(ctx, t.name) })
	return b, nil
}

func (t *trial) publish(ctx context.Context, b backlog, before func(message int)) error {
	for i, n := range t.plan.sent {
		key := t.plan.key(int(n))
		lane, body := t.plan.account(int(n)), t.plan.body(int(n), key)
		before(i)
		if err := b.publish(ctx, lane, key, body); err != nil {
			return err
		}
	}
	return b.flush(ctx)
}

// consume times a side from its first fetch to the broker's word that all is acknowledged.
func (t *trial) consume(ctx context.Context) error {
	b, err := t.openBacklog(ctx)
	if err != nil {
		return err
	}
	if t.rewound {
		if err := t.learnEveryKey(ctx, b); err != nil {
			return fmt.Errorf("fill the store: %w", err)
		}
	}
	var watch *stopwatch
	if t.rate > 0 {
		watch = newStopwatch(t.messages)
	}
	instances := make([]instance, t.instances)
	for i := range instances {
		if t.who == semel {
			instances[i], err = t.semelInstance(ctx, b, watch)
		} else {
			instances[i], err = t.byHandInstance(ctx, b, watch)
		}
		if err != nil {
			return err
		}
	}

	err = runInstances(ctx, instances, func(ctx context.Context, begin func()) error {
		return t.timed(func() error {
			begin()
			if watch != nil {
				if err := t.publish(ctx, b, watch.pace(t.rate)); err != nil {
					return err
				}
			}
			return t.awaitAcknowledgements(ctx, b, t.newPayments())
		})
	})
	if err != nil {
		return err
	}
	if watch != nil {
		return watch.report(t.figures)
	}
	if t.who == semel && (t.rewound || t.duplicates > 0) {
		// A duplicate that was taken for a mismatch has no effect either, so the handler can't tell.
		return t.expectLetters(ctx, b, 0)
	}
	return nil
}

// runInstances sets the instances up and holds them until lead calls begin. It stops them when lead returns.
func runInstances(ctx context.Context, instances []instance, lead func(ctx context.Context, begin func()) error) error {
	group, ctx := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(ctx)
	defer stop()
	held, begin := context.WithCancel(running)
	defer begin()

	for _, run := range instances {
		ready, signal := context.WithCancel(running)
		group.Go(func() error {
			err := run(running, func() {
				signal()
				<-held.Done()
			})
			if running.Err() != nil {
				return ignore(err, context.Canceled)
			}
			return errors.Join(errors.New("the consumer ended by itself"), err)
		})
		<-ready.Done()
	}
	group.Go(func() error {
		defer stop()
		return lead(ctx, begin)
	})
	return group.Wait()
}

// awaitAcknowledgements leaves the broker alone until the handler has seen that many
// payments. It looks often enough to be late by no more than 1 ms or 0.5%.
func (t *trial) awaitAcknowledgements(ctx context.Context, b backlog, payments int) error {
	const patience = time.Minute
	var handled, acknowledged int
	began := time.Now()
	for moved := began; time.Since(moved) < patience; {
		if !backoff.Sleep(ctx, max(time.Millisecond, time.Since(began)/200)) {
			return context.Cause(ctx)
		}
		before := handled + acknowledged
		if handled = int(t.handler.reached.Load()); handled >= payments {
			var err error
			if acknowledged, err = b.acknowledged(ctx, t.name); err != nil || acknowledged == t.messages {
				return err
			}
		}
		if handled+acknowledged > before {
			moved = time.Now()
		}
	}
	return fmt.Errorf("no progress for %v, with %d of %d payments handled and %d of %d messages known to be acknowledged",
		patience, handled, payments, acknowledged, t.messages)
}

// learnEveryKey leaves the store as a first pass over the backlog would, and the broker as it was.
func (t *trial) learnEveryKey(ctx context.Context, b backlog) error {
	if t.who != semel {
		_, err := byhand.Mark(ctx, t.db, t.keys())
		return err
	}
	backend, err := t.openSemel(ctx)
	if err != nil {
		return err
	}
	idle := consumer.Lease(backend, func(context.Context, *consumer.Message) error { return nil })
	if err := t.passUntimed(ctx, b, idle, 0); err != nil {
		return err
	}
	return b.forget(ctx, t.name)
}

func (t *trial) keys() []string {
	keys := make([]string, len(t.plan.payments))
	for n := range keys {
		keys[n] = keyOf(n)
	}
	return keys
}

// passUntimed runs a handler of semel's over the whole backlog, and until the trial's has seen that many payments.
func (t *trial) passUntimed(ctx context.Context, b backlog, handler consumer.Handler, payments int) error {
	run, err := t.runSemel(b, handler, nil)
	if err != nil {
		return err
	}
	return runInstances(ctx, []instance{run}, func(ctx context.Context, begin func()) error {
		begin()
		return t.awaitAcknowledgements(ctx, b, payments)
	})
}

func (t *trial) expectLetters(ctx context.Context, b backlog, want int) error {
	source, err := b.source(&t.cleanups)
	if err != nil {
		return err
	}
	letters, err := source.DeadLetters(ctx, t.name)
	if err != nil {
		return err
	}
	defer letters.Close()
	got := 0
	for _, err := range letters.List(ctx) {
		if err != nil {
			return err
		}
		got++
	}
	if got != want {
		return fmt.Errorf("wrong result: %d dead letters, not %d", got, want)
	}
	return nil
}
