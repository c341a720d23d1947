package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

func TestOnlyCommittedEventsAreSent(t *testing.T) {
	on(t, eachAdd, func(t *testing.T, in *instance) {
		b := &broker{}
		in.relay(b)

		tx := in.begin()
		require.NoError(t, errors.Join(tx.add(event("a0")), tx.rollback()))
		tx = in.begin()
		require.NoError(t, errors.Join(
			tx.add(event("a1")),
			tx.exec("savepoint undone"), tx.add(event("a2")), tx.exec("rollback to undone"),
			tx.add(events("a3", "b1", "a4")...), tx.add(), tx.commit()))

		in.awaitBacklog(0)
		b.requireSent(t, "a1", "a3", "b1", "a4")
	})
}

func TestAnEventArrivesAsItWasAdded(t *testing.T) {
	const hostile = `'); drop table semel_outbox; -- {table} $1 ?1 "é\`
	added := []outbox.Event{
		{Topic: hostile, RecordKey: "\x00\xff" + hostile, Key: hostile, Body: []byte("\x00\xff" + hostile), Headers: consumer.Headers{
			{Name: "a", Value: "\x00\xff\r\n"}, {Name: "a", Value: ""}, {Name: "\xff", Null: true},
		}},
		{Topic: "tombstone", RecordKey: "7", Key: "k2"},
		{Topic: "empty", Key: "k3", Body: []byte{}},
	}
	on(t, eachAdd, func(t *testing.T, in *instance) {
		in.commit(added...)
		var want []outbox.Event
		for _, e := range added {
			in.commit(e)
			e.Headers = append(consumer.Headers{{Name: "Idempotency-Key", Value: e.Key}}, e.Headers...)
			want = append(want, e, e)
		}
		b := &broker{}
		in.relay(b)
		b.await(t, len(want))
		assert.ElementsMatch(t, want, b.events())
	})
}

func TestEachEventGetsAKeyOfItsOwnThatAResendKeeps(t *testing.T) {
	t.Parallel()
	in := onSQLite(t)
	same := event("a1")
	in.commit(same, same)
	in.commit(same)

	var keys []string
	b := new(broker).answerWith(func(_ context.Context, e *outbox.Event) error {
		if keys = append(keys, e.Key); len(keys) == 1 {
			return errors.New("the reply was lost")
		}
		return nil
	})
	in.relay(b)
	b.await(t, 3)
	assert.Equal(t, keys[0], keys[1])
	assert.Len(t, firstCopies(b.events()), 3)
}

func TestAddRefusesWhatCouldNeverBeSent(t *testing.T) {
	t.Parallel()
	in := onSQLite(t)
	b := &broker{check: func(e *outbox.Event) error {
		if e.Topic == "odd" {
			return errors.New("this broker has its rules")
		}
		return nil
	}}
	in.relay(b)
	eventually(t, "the relay runs", func() bool { return in.status().Relay != "" })

	withHeader := func(name string) outbox.Event {
		return outbox.Event{Topic: "orders", Headers: consumer.Headers{{Name: name, Value: "1"}}}
	}
	tx := in.begin()
	for cause, bad := range map[string]outbox.Event{
		"has no Topic":               {},
		"Topic is not UTF-8":         {Topic: "a\x00"},
		"Key is not UTF-8":           {Topic: "orders", Key: "\xff"},
		"ends with a space":          {Topic: "orders", Key: " "},
		"Options.MaxSize is 1000000": {Topic: "orders", Body: make([]byte, outbox.DefaultMaxSize)},
		"a header has no name":       withHeader(""),
		`"idempotency_key" would`:    withHeader("idempotency_key"),
		`"Nats-Msg-Id" would`:        withHeader("Nats-Msg-Id"),
		"this broker has its rules":  {Topic: "odd"},
	} {
		err := tx.add(event("a0"), bad)
		assert.ErrorIs(t, err, outbox.ErrUnsendable)
		assert.ErrorContains(t, err, cause)
		assert.True(t, retry.IsPermanent(err))
	}
	require.NoError(t, errors.Join(tx.add(event("a1")), tx.commit()))
	b.requireSent(t, "a1")
}

func TestAddWorksInDoTx(t *testing.T) {
	t.Parallel()
	db := openSQLite(t, filepath.Join(t.TempDir(), "shop.db"))
	box, b := newOutbox(t, db), &broker{}
	for i, outcome := range []error{errors.New("out of stock"), nil, nil} {
		_, err := store.DoTx(t.Context(), db, store.Call{Scope: store.Scope{Name: "shop"}, Key: "order-1"},
			func(ctx context.Context, tx *sql.Tx) (string, error) {
				return "", errors.Join(box.Add(ctx, tx, event(fmt.Sprint("a", i))), outcome)
			})
		require.ErrorIs(t, err, outcome)
	}
	relay(t, box.Table, b)
	(&instance{Table: box.Table, t: t}).awaitBacklog(0)
	b.requireSent(t, "a1")
}

func TestNewNamesTheMistake(t *testing.T) {
	t.Parallel()
	db := openSQLite(t, filepath.Join(t.TempDir(), "shop.db"))
	_, err := db.Pool().Exec("create table mine (id)")
	require.NoError(t, err)
	for cause, options := range map[string]outbox.Options{
		"MaxSize is -1":                     {MaxSize: -1},
		`"mine" exists and is not semel's`:  {Table: "mine"},
		`"semel_records" exists and is not`: {Table: "semel_records"},
		"run `semel migrate`":               {Inspect: true},
		"which is reserved":                 {Table: "sqlite_x"},
	} {
		_, err := outbox.New(t.Context(), db, options)
		assert.ErrorContains(t, err, cause)
	}
}
