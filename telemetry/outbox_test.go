package telemetry_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/sqlite"
)

// A forwarder publishes to a broker in memory, which has only the topic "booked".
type forwarder struct{ to *membroker.Broker }

func (f forwarder) Open(context.Context) (outbox.Connection, error) { return f, nil }
func (forwarder) Close() error                                      { return nil }

func (forwarder) Check(e *outbox.Event) error {
	if e.Topic != "booked" {
		return errors.New("no such topic")
	}
	return nil
}

func (f forwarder) Publish(_ context.Context, events []outbox.Event, report func(int, error)) error {
	for i, e := range events {
		f.to.Publish(consumer.Message{Topic: e.Topic, Body: e.Body, Headers: e.Headers})
		report(i, nil)
	}
	return nil
}

func outboxWith(t *testing.T, observer observe.Observer) (*sqlite.DB, *outbox.Outbox[*sql.Tx]) {
	db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "shop.db"),
		sqlite.Options{Store: store.Options{Observer: observer, PurgeEvery: -1, Logger: slog.New(slog.DiscardHandler)}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	box, err := outbox.New(t.Context(), db)
	require.NoError(t, err)
	return db, box
}

func relayTo(t *testing.T, box *outbox.Table, broker *membroker.Broker) {
	ended := make(chan error)
	go func() { ended <- box.Run(t.Context(), forwarder{broker}) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
}

func TestATraceContinuesThroughTheOutbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		observer, spans, _ := traced(t)
		db, box := outboxWith(t, observer)
		var headers consumer.Headers
		relayTo(t, box.Table, consume(t, consumer.Lease(storeWith(t, observer), func(_ context.Context, m *consumer.Message) error {
			headers = m.Headers
			return nil
		})))
		consume(t, consumer.Tx(db, func(ctx context.Context, tx *sql.Tx, _ *consumer.Message) error {
			return box.Add(ctx, tx, outbox.Event{Topic: "booked"})
		})).Publish(message("k", "", consumer.HeaderField{Name: "traceparent", Value: traceparent(producerSpan, "01").Get("traceparent")}))
		time.Sleep(time.Second)
		synctest.Wait()

		require.Len(t, spans.Ended(), 2)
		first, second := spans.Ended()[0], spans.Ended()[1]
		assert.Equal(t, producerTrace, second.SpanContext().TraceID().String())
		assert.Equal(t, first.SpanContext().SpanID(), second.Parent().SpanID())
		assert.Len(t, headers, 2, "the key, and the trace once")
	})
}

func TestAnOutboxIsMeasured(t *testing.T) {
	observer, collect := metered(t)
	db, box := outboxWith(t, observer)
	tx, err := db.Pool().Begin()
	require.NoError(t, err)
	lost := outbox.Event{Topic: "lost", RecordKey: "a"}
	require.NoError(t, box.Add(t.Context(), tx, lost, lost, outbox.Event{Topic: "booked"}))
	_, err = tx.Exec("update semel_outbox set added = added - 60e6")
	require.NoError(t, errors.Join(err, tx.Commit()))

	// A relay measures when it starts, so the second sees what the first has done.
	for _, want := range []map[string]float64{
		{"semel.outbox.sent{semel_outbox}": 1},
		{"semel.outbox.backlog{semel_outbox}": 2, "semel.outbox.refused{semel_outbox}": 1},
	} {
		t.Run("relay", func(t *testing.T) {
			relayTo(t, box.Table, membroker.New())
			require.EventuallyWithT(t, func(c *assert.CollectT) {
				status, err := box.Status(t.Context())
				require.NoError(c, err)
				assert.Equal(c, 1, status.Refused)
				assert.Subset(c, collect(), want)
			}, time.Minute, 10*time.Millisecond)
		})
	}
	assert.GreaterOrEqual(t, collect()["semel.outbox.oldest{semel_outbox}"], 60.0)
}
