package byhand

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/internal/backoff"
)

// An Event is a message to publish. Lane is its Kafka record key.
type Event struct {
	Topic, Lane string
	Message
}

// An Outbox keeps events in PostgreSQL until its relay has sent them.
type Outbox interface {
	Add(ctx context.Context, tx Tx, events ...Event) error
	// Relay runs until ctx ends.
	Relay(ctx context.Context) error
}

// A Send publishes events in order, and returns once the broker has them all.
type Send func(ctx context.Context, events []Event) error

// SendToJetStream has the stream drop a copy, as semel does.
func SendToJetStream(js jetstream.JetStream) Send {
	return func(ctx context.Context, events []Event) (err error) {
		published := make([]jetstream.PubAckFuture, len(events))
		for i, e := range events {
			header := nats.Header{KeyHeader: {e.Key}, jetstream.MsgIDHeader: {e.Key}}
			if published[i], err = js.PublishMsgAsync(&nats.Msg{Subject: e.Topic, Header: header, Data: e.Body}); err != nil {
				return err
			}
		}
		return Confirm(ctx, published)
	}
}

// SendToKafka produces a batch in one call.
func SendToKafka(client *kgo.Client) Send {
	return func(ctx context.Context, events []Event) error {
		records := make([]*kgo.Record, len(events))
		for i, e := range events {
			records[i] = &kgo.Record{Topic: e.Topic, Key: []byte(e.Lane), Value: e.Body, Headers: []kgo.RecordHeader{{Key: KeyHeader, Value: []byte(e.Key)}}}
		}
		return client.ProduceSync(ctx, records...).FirstErr()
	}
}

const (
	createEvents = `create table events (id bigint generated always as identity primary key, topic text, lane text, key text, body bytea)`
	addEvents    = `insert into events (topic, lane, key, body) select * from unnest($1::text[], $2::text[], $3::text[], $4::bytea[])`
	takeEvents   = `delete from events where id = any (array(select id from events order by id limit $1)) returning id, topic, lane, key, body`
)

// BatchedOutbox deletes the first rows, publishes them all at once, and commits. It has a single
// instance. It doesn't hold a key back when one of its events fails, nor wait for a standby.
func BatchedOutbox(ctx context.Context, pool *pgxpool.Pool, batch int, poll time.Duration, send Send) (Outbox, error) {
	_, err := pool.Exec(ctx, createEvents)
	return batchedOutbox{pool, batch, poll, send}, err
}

type batchedOutbox struct {
	pool  *pgxpool.Pool
	batch int
	poll  time.Duration
	send  Send
}

func (batchedOutbox) Add(ctx context.Context, tx Tx, events ...Event) error {
	n := len(events)
	topics, lanes, keys, bodies := make([]string, n), make([]string, n), make([]string, n), make([][]byte, n)
	for i, e := range events {
		topics[i], lanes[i], keys[i], bodies[i] = e.Topic, e.Lane, e.Key, e.Body
	}
	_, err := tx.Exec(ctx, addEvents, topics, lanes, keys, bodies)
	return err
}

func (o batchedOutbox) Relay(ctx context.Context) error {
	type row struct {
		id int64
		Event
	}
	var taken []row
	var events []Event
	for {
		taken, events = taken[:0], events[:0]
		err := pgx.BeginFunc(ctx, o.pool, func(tx pgx.Tx) error {
			var r row
			rows, _ := tx.Query(ctx, takeEvents, o.batch)
			if _, err := pgx.ForEachRow(rows, []any{&r.id, &r.Topic, &r.Lane, &r.Key, &r.Body}, func() error {
				taken = append(taken, r)
				return nil
			}); err != nil {
				return err
			}
			slices.SortFunc(taken, func(a, b row) int { return cmp.Compare(a.id, b.id) })
			for _, r := range taken {
				events = append(events, r.Event)
			}
			return o.send(ctx, events)
		})
		if err != nil || len(taken) == 0 && !backoff.Sleep(ctx, o.poll) {
			return cmp.Or(ctx.Err(), err)
		}
	}
}
