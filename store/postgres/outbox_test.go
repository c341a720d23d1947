package postgres

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/outboxdb"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/outbox"
)

func newOutbox(t *testing.T, db *DB, table string) *outbox.Outbox[pgx.Tx] {
	t.Helper()
	box, err := outbox.New(t.Context(), db, outbox.Options{Table: table})
	require.NoError(t, err)
	return box
}

func TestAHandlerWithOneWriteAndEventsRunsSideBySide(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, url string) {
		db := withLedger(t, url, Options{})
		before, after := newOutbox(t, db, "before"), newOutbox(t, db, "after")
		assert.Positive(t, countSideBySide(t, db, consumer.Config{}, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			event := outbox.Event{Topic: "booked", RecordKey: "bank", Body: m.Body}
			defer clear(m.Body) // The handler's bytes are its own again once Add returns.
			return errors.Join(before.Add(ctx, tx, event), book(ctx, tx, m), after.Add(ctx, tx, event))
		}))

		// Transactions overlap and share no lock, so only the order within each is promised.
		for _, table := range []string{"before", "after"} {
			assert.Equal(t,
				selectOne[[]string](t, db.Pool(), "select array_agg(ref::text order by xmin::text, seq) from ledger"),
				selectOne[[]string](t, db.Pool(), "select array_agg(convert_from(body, 'UTF8') order by xmin::text, id) from "+table))
		}
	})
}

func TestAnEventThatTheTableRefusesFailsItsOwnHandlerAlone(t *testing.T) {
	t.Parallel()
	db := withLedger(t, testenv.Postgres(t), Options{})
	box, broker := newOutbox(t, db, ""), payments(manyMessages, manyLanes)
	exec(t, db, "alter table semel_outbox add check (body <> '1100')")
	consume(t, broker, consumer.Config{Batch: 256}, consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		return errors.Join(book(ctx, tx, m), box.Add(ctx, tx, outbox.Event{Topic: "booked", Body: m.Body}))
	}))
	require.Len(t, broker.Letters(), 1)
	assert.Equal(t, "1100", broker.Letters()[0].Message.Key)
	assert.Equal(t, []int{manyMessages - 1, manyMessages - 1},
		selectOne[[]int](t, db.Pool(), "select array[(select count(*) from ledger), (select count(*) from semel_outbox)]"))
}

// The statements are planned once, on an empty table, and must not come to read all of it.
func TestARelaysWorkDoesNotGrowWithWhatLiesBehindItsCursor(t *testing.T) {
	t.Parallel()
	const behind = 20_000
	ctx, db := t.Context(), open(t, testenv.Postgres(t), Options{})
	table, err := db.driver.openOutbox(ctx, "", false)
	require.NoError(t, err)
	exec(t, db, "analyze semel_outbox")
	// pgx prepares a statement on each connection, so the test keeps to one.
	conn, err := db.driver.private.Acquire(ctx)
	require.NoError(t, err)
	defer conn.Release()
	rowsRead := func(calls ...call) (read int64) {
		const count = `select sum(pg_stat_get_xact_tuples_returned(oid))::bigint from pg_class where relname like 'semel_outbox%'`
		require.NoError(t, pipeline{conn.Conn()}.run(ctx, append(append(
			[]call{{sql: count, row: func(row [][]byte) { read -= decodeInt(row[0]) }}}, calls...),
			call{sql: count, row: func(row [][]byte) { read += decodeInt(row[0]) }})...))
		return read
	}
	session, err := table.Open(ctx)
	require.NoError(t, err)
	origin, cursor, ids := textArgument(session.(*outboxSession).origin), intArgument(behind), intsArgument([]int64{behind + 1})
	step := []call{
		{sql: table.sql.writers, arguments: []argument{cursor}},
		{sql: table.sql.read, arguments: []argument{cursor, ids, intArgument(10), intArgument(1000)}},
		{sql: table.sql.changed, arguments: []argument{cursor, intArgument(0), origin}},
		{sql: table.sql.lock, arguments: []argument{intArgument(behind + 2), origin}},
		{sql: table.sql.delete, arguments: []argument{ids, origin}},
		{sql: table.sql.hold, arguments: []argument{ids, textsArgument([]string{string(outboxdb.Relay)}), textsArgument([]string{"why"}), origin}},
	}
	rowsRead(step...)

	_, err = db.Pool().Exec(ctx, `insert into semel_outbox (lane, key, topic, reason, held_by)
		select n, '', '', case when n < $1 then 'why' end, case when n < $1 then 'operator' end from generate_series(1, 2 * $1::int) n`, behind)
	require.NoError(t, err)
	read := rowsRead(step...)
	assert.Greater(t, read, int64(10))
	assert.Less(t, read, int64(100))
}
