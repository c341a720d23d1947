package main

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store/postgres"
)

// A destination is a backlog that a relay fills. Each way to publish gets connections of its own.
type destination interface {
	backlog
	topicOf(lane string) string
	// stored asks the broker how many messages it has.
	stored(ctx context.Context) (int, error)

	publisher(owner *cleanups) (outbox.Publisher, error)
	sendByHand(owner *cleanups) (byhand.Send, error)
	watermillPublisher() (message.Publisher, error)
}

func (s *stream) topicOf(lane string) string { return s.name + "." + lane }

func (s *stream) stored(ctx context.Context) (int, error) {
	state, err := s.js.Stream(ctx, s.name)
	if err != nil {
		return 0, err
	}
	return int(state.CachedInfo().State.Msgs), nil
}

func (s *stream) publisher(owner *cleanups) (outbox.Publisher, error) {
	js, err := owner.connectJetStream(s.url)
	if err != nil {
		return nil, err
	}
	return nats.NewPublisher(js.Conn()), nil
}

func (s *stream) sendByHand(owner *cleanups) (byhand.Send, error) {
	js, err := owner.connectJetStream(s.url)
	return byhand.SendToJetStream(js), err
}

func (s *stream) watermillPublisher() (message.Publisher, error) {
	return byhand.WatermillJetStream(s.url)
}

func (t *topic) topicOf(string) string { return t.name }

func (t *topic) stored(ctx context.Context) (total int, err error) {
	ends, err := t.admin.ListEndOffsets(ctx, t.name)
	for _, end := range ends[t.name] {
		total += int(end.Offset)
	}
	return total, errors.Join(err, ends.Error())
}

func (t *topic) publisher(*cleanups) (outbox.Publisher, error) {
	return kafka.NewPublisher(kafka.Config{Brokers: t.brokers}), nil
}

func (t *topic) sendByHand(owner *cleanups) (byhand.Send, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(t.brokers...))
	if err == nil {
		owner.later(func(context.Context) error { client.Close(); return nil })
	}
	return byhand.SendToKafka(client), err
}

func (t *topic) watermillPublisher() (message.Publisher, error) {
	return byhand.WatermillKafka(t.brokers)
}

// An outboxSide is one side's outbox, which sends to the trial's destination.
type outboxSide struct {
	// pool serves the transactions that add events.
	pool  *pgxpool.Pool
	add   func(ctx context.Context, tx pgx.Tx, events ...byhand.Event) error
	relay func(ctx context.Context) error

	// One of these is set.
	semel  *postgres.DB
	byHand byhand.Outbox
}

func (t *trial) openOutbox(ctx context.Context, to destination) (*outboxSide, error) {
	if t.who != semel {
		return t.openBaselineOutbox(ctx, to)
	}
	publisher, err := to.publisher(&t.cleanups)
	if err != nil {
		return nil, err
	}
	db, box, err := t.openSemelOutbox(ctx)
	relay := box
	if err == nil && t.outbox.elsewhere {
		_, relay, err = t.openSemelOutbox(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &outboxSide{
		pool: db.Pool(), semel: db,
		relay: func(ctx context.Context) error { return relay.Run(ctx, publisher) },
		add: func(ctx context.Context, tx pgx.Tx, events ...byhand.Event) error {
			ours := make([]outbox.Event, len(events))
			for i, e := range events {
				ours[i] = outbox.Event{Topic: e.Topic, RecordKey: e.Lane, Key: e.Key, Body: e.Body}
			}
			return box.Add(ctx, tx, ours...)
		},
	}, byhand.WarmPgx(ctx, db.Pool())
}

func (t *trial) openSemelOutbox(ctx context.Context) (*postgres.DB, *outbox.Outbox[pgx.Tx], error) {
	backend, err := t.openSemel(ctx)
	if err != nil {
		return nil, nil, err
	}
	box, err := outbox.New(ctx, backend.Postgres)
	return backend.Postgres, box, err
}

func (t *trial) openBaselineOutbox(ctx context.Context, to destination) (*outboxSide, error) {
	pool, err := byhand.OpenPool(ctx, t.storeURL, 3)
	if err != nil {
		return nil, err
	}
	t.later(func(context.Context) error { pool.Close(); return nil })
	box, err := t.newBaselineOutbox(ctx, pool, to)
	if err != nil {
		return nil, err
	}
	return &outboxSide{pool: pool, byHand: box, relay: box.Relay, add: func(ctx context.Context, tx pgx.Tx, events ...byhand.Event) error {
		return box.Add(ctx, byhand.PgxTx(tx), events...)
	}}, nil
}

func (t *trial) newBaselineOutbox(ctx context.Context, pool *pgxpool.Pool, to destination) (byhand.Outbox, error) {
	if t.outbox.batchedRelay {
		send, err := to.sendByHand(&t.cleanups)
		if err != nil {
			return nil, err
		}
		return byhand.BatchedOutbox(ctx, pool, t.batch, t.poll, send)
	}
	publisher, err := to.watermillPublisher()
	if err != nil {
		return nil, err
	}
	t.closeLater(publisher)
	return byhand.Forwarder(pool, t.batch, t.poll, publisher)
}
