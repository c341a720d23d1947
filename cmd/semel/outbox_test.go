package main_test

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/outbox"
)

func addEvents(t *testing.T, storeURL string, events ...outbox.Event) {
	ctx, db := context.Background(), openStore(t, storeURL).SQLite
	box, err := outbox.New(ctx, db, outbox.Options{Inspect: true})
	require.NoError(t, err)
	tx, err := db.Pool().Begin()
	require.NoError(t, err)
	require.NoError(t, errors.Join(box.Add(ctx, tx, events...), tx.Commit()))
}

func TestTheRelayRunsAloneAndAnOperatorClearsItsWay(t *testing.T) {
	t.Parallel()
	for name, newBroker := range brokers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, url := newBroker(t), sqliteURL(t)
			v := startService(t, b, url, func(*consumer.Message) error { return nil })
			v.fails("semel migrate", "outbox", "status")
			v.ok("migrate")
			const hostile = "no topic\x1b[2J"
			addEvents(t, url,
				outbox.Event{Topic: hostile, RecordKey: "a", Body: []byte("\x1b[2J"), Headers: consumer.Headers{{Name: "h", Value: "\xff"}}},
				outbox.Event{Topic: hostile, RecordKey: "a"}, outbox.Event{Topic: hostile, RecordKey: "b"},
				outbox.Event{Topic: b.topic, RecordKey: "a", Body: []byte("sent")})
			assert.Regexp(t, `backlog +4 events\noldest .*\nrefused +0\nrelay +none is running`, v.ok("outbox", "status"))

			relay := v.command("relay")
			require.NoError(t, relay.Start())
			v.awaitEffect("sent")
			v.await(`"backlog":3,.*"refused":2,"relay":".+"`, "outbox", "status", "--json")
			assert.Equal(t, []string{"1", "3"}, v.column("id", "outbox", "list"))
			assert.Equal(t, []string{"refused", "waiting", "refused"}, v.column("state", "outbox", "list", "--all"))
			assert.NotContains(t, v.ok("outbox", "list")+v.ok("outbox", "show", "--all"), "\x1b")
			assert.Subset(t, v.json("outbox", "show", "1")[0], object{
				"topic": hostile, "record_key": "a", "body": "\x1b[2J", "headers": []any{object{"name": "h", "value": "\ufffd", "value_base64": "/w=="}},
			})

			v.fails("event 2 has not failed", "outbox", "discard", "2")
			v.fails("no such event: 4", "outbox", "retry", "1", "4")
			v.fails("confirm with --yes", "outbox", "discard", "--all")
			assert.Equal(t, "retried 2 events\n", v.ok("outbox", "retry", "--all"))
			v.await(`refused +2`, "outbox", "status")
			assert.Equal(t, "discarded 1 event\n", v.ok("outbox", "discard", "1"))
			v.await(`2 .* refused`, "outbox", "list")
			assert.Equal(t, []object{{"discarded": 2.0}}, v.json("outbox", "discard", "--all", "--yes"))

			require.NoError(t, errors.Join(relay.Process.Signal(syscall.SIGTERM), relay.Wait()))
			assert.Regexp(t, `backlog +0 events\nrefused +0\nrelay +none is running`, v.ok("outbox", "status"))
		})
	}
}

func TestTheOutboxsMigrationCanBePrintedForADatabaseThatHasKeys(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	sh := storeShell(t, url)
	sh.ok("migrate", "--only", "keys")
	sh.fails("semel migrate", "outbox", "list")
	require.NoError(t, servers.Exec(t.Context(), url, sh.ok("migrate", "--print", "--only", "outbox", "--outbox", `Odd "one"`)))
	assert.Equal(t, []string{`Odd "one"`}, sh.column("outbox", "outbox", "status", "--outbox", `Odd "one"`))
	sh.fails("is not semel's", "migrate", "--outbox", "semel_records")
	sh.fails("at most 54 bytes", "migrate", "--outbox", strings.Repeat("x", 55))
}

func TestTheOutboxsVerbsNameAMistake(t *testing.T) {
	t.Parallel()
	sh := storeShell(t, sqliteURL(t))
	sh.fails("needs a verb", "outbox")
	sh.fails("either IDs or --all", "outbox", "discard")
	sh.fails(`"seven" is not an event's ID`, "outbox", "show", "seven")
	sh.fails("give keys or outbox", "migrate", "--only", "both")
	sh.fails("--broker", "relay")
	sh.fails("only a postgres:// or sqlite: store", "migrate", "--only", "outbox", "--store", testenv.Redis(t))
}
