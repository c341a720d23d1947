package consumertest_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/consumer/consumertest"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
)

func TestAReportHasTheEventsThatWereCommitted(t *testing.T) {
	db := openLedger(t)
	box, err := outbox.New(t.Context(), db)
	require.NoError(t, err)
	h := consumertest.Tx(consumer.Config{Retry: retry.Policy{Attempts: 3}}, db, func(ctx context.Context, tx *sql.Tx, m *consumer.Message) error {
		if err := box.Add(ctx, tx, outbox.Event{Topic: "booked", RecordKey: m.Key, Body: m.Body}); err != nil {
			return err
		}
		return book(ctx, tx, m)
	})
	booked := func(report consumertest.Report, err error) (keys []string) {
		require.NoError(t, err)
		for _, event := range report.Events {
			assert.Equal(t, outbox.Event{Topic: "booked", RecordKey: event.RecordKey, Body: []byte("{}"), Headers: consumer.Headers{}, Key: event.Key}, event)
			keys = append(keys, event.RecordKey)
		}
		return keys
	}
	m := func(key string) consumer.Message { return consumertest.Message(key, "{}") }

	assert.Equal(t, []string{"a", "b"}, booked(h.Deliver(t.Context(), m("a"), m("bad"), m("a"), m("b"))))
	assert.Empty(t, booked(h.Deliver(t.Context(), m("a"))))
	assert.Equal(t, []string{"raced"}, booked(h.Race(t.Context(), m("raced"))))
	assert.Equal(t, []string{"failed"}, booked(h.Fail(t.Context(), m("failed"), 2)))
	assert.Equal(t, []string{"crashed"}, booked(h.Crash(t.Context(), m("crashed"))))
}
