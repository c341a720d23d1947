package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/retry"
)

func ofType(eventType string, m consumer.Message) consumer.Message {
	m.Headers = append(m.Headers, consumer.HeaderField{Name: "ce_type", Value: eventType})
	return m
}

func TestOrderHoldsAcrossRoutesInEveryMode(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db, i, d := r.database(), r.instance(), &dice{random: rand.New(rand.NewPCG(3, 0))}
		txs, routes := db.attach(i), consumer.Routes{}
		for _, mode := range modes {
			routes[mode] = handlerIn(mode, db, txs, func(_ context.Context, m *consumer.Message) error {
				assert.Equal(t, mode, m.Headers.Get("ce_type"))
				if time.Sleep(time.Duration(d.roll(5)) * time.Millisecond); d.roll(20) == 0 {
					return errPassing
				}
				return nil
			})
		}
		for n := range 500 {
			r.broker.Publish(ofType(modes[d.roll(len(modes))], msg(strconv.Itoa(n), strconv.Itoa(n%7))))
		}
		i.run(consumer.Config{Batch: 16}, consumer.Route(consumer.EventType, routes))
		r.settle()
		assert.Len(t, db.rows(), 500)
		assertInOrder(t, db.rows(), 7)
	})
}

func TestFilteredAndSkippedMessagesNeedNoKeyAndStoreNothing(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ran calls
		i := r.instance()
		body := func(text string) consumer.Message { return consumer.Message{Body: []byte(text)} }
		r.broker.Publish(body(`{"type":"paid","id":"k"}`), body(`{"type":"viewed"}`), body(`not JSON`), consumer.Message{Topic: "foreign"})
		cfg := consumer.Config{Key: consumer.Field("id"), Filter: func(m *consumer.Message) bool { return m.Topic != "foreign" }}
		i.run(cfg, consumer.Route(consumer.Topic, consumer.Routes{
			"messages": consumer.Route(consumer.Field("type"), consumer.Routes{"paid": consumer.Lease(i.store, ran.handle), consumer.Others: consumer.Skip}),
		}))
		r.settle()
		assert.Equal(t, []string{"k"}, ran.list())
		assert.Empty(t, r.broker.Letters())
		for record, err := range i.store.Records(t.Context()) {
			require.NoError(t, err)
			assert.True(t, notes.IsNote(record.Scope) || record.ID == r.record("k").ID, record.Scope)
		}
	})
}

func TestAMessageWithNoRouteIsADeadLetterOnce(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		i := r.instance()
		structured := consumer.Message{Body: []byte(`{"specversion":"1.0","source":"s","id":"1","type":"lost"}`)}
		r.broker.Publish(ofType("new", msg("a", "x")), msg("b", "x"), msg("panics", "x"), structured)
		cfg := consumer.Config{OrderBy: consumer.ByPartition, Filter: func(m *consumer.Message) bool {
			if m.Headers.Get("Idempotency-Key") == "panics" {
				panic("bug")
			}
			return true
		}}
		i.run(cfg, consumer.Route(consumer.EventType, consumer.Routes{"paid": consumer.Lease(i.store, new(calls).handle)}))
		r.settle()
		r.broker.Rewind()
		r.settle()
		require.Len(t, r.broker.Letters(), 4)
		for n, want := range []string{`no route for "new"`, "no CloudEvent", "Filter panicked: bug", `no route for "lost"`} {
			assert.Equal(t, consumer.ReasonNoRoute, r.broker.Letters()[n].Reason)
			assert.Contains(t, r.broker.Letters()[n].Error, want)
		}
	})
}

func TestRoutesThatCannotRunAreRefusedByName(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		one, other := consumer.Lease(r.instance().store, new(calls).handle), consumer.Lease(r.instance().store, new(calls).handle)
		for want, handler := range map[string]consumer.Handler{
			"different stores":          consumer.Route(consumer.Topic, consumer.Routes{"a": one, "b": other}),
			`the route "b": no handler`: consumer.Route(consumer.Topic, consumer.Routes{"a": one, "b": {}}),
			"at least one route":        consumer.Route(consumer.Topic, nil),
			"needs a selector":          consumer.Route(nil, consumer.Routes{"a": one}),
			"path":                      consumer.Route(consumer.Field(""), consumer.Routes{"a": one}),
			"every route":               consumer.Skip,
		} {
			assert.ErrorContains(t, consumer.Run(t.Context(), consumer.Config{Name: "billing"}, r.broker, handler), want)
		}
	})
}

func TestTypedHandlersDecodeAndABodyThatCannotBeIsALetterAtOnce(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		db, i := r.database(), r.instance()
		var registry calls
		number := func(m *consumer.Message, n *int) (err error) {
			if registry.add(m.Key) == 1 {
				return retry.Outage(errors.New("the schema registry is down"))
			}
			*n, err = strconv.Atoi(string(m.Body))
			return err
		}
		txs := db.attach(i)
		for n, body := range []string{`{"cents":1}`, `{"cents":2}`, `3`, `x`, `x`, `x`} {
			m := ofType([]string{"tx", "batch", "lease"}[n%3], msg(strconv.Itoa(n), "x"))
			m.Body = []byte(body)
			r.broker.Publish(m)
		}
		i.run(consumer.Config{}, consumer.Route(consumer.EventType, consumer.Routes{
			"tx": consumer.Tx(txs, consumer.TypedTx(consumer.JSON, func(_ context.Context, tx *fakeTx, p *Payment, _ *consumer.Message) error {
				tx.insert(fmt.Sprint(p.Cents))
				return nil
			})),
			"batch": consumer.TxBatch(txs, consumer.TypedBatch(consumer.JSON, func(_ context.Context, tx *fakeTx, p []*Payment, _ []*consumer.Message) error {
				tx.insert(fmt.Sprint(p[0].Cents))
				return nil
			})),
			"lease": consumer.Lease(txs, consumer.Typed(number, func(_ context.Context, n *int, _ *consumer.Message) error {
				registry.add(fmt.Sprint("got ", *n))
				return nil
			})),
		}))
		r.settle()
		assert.Equal(t, []string{"1", "2"}, db.rows())
		assert.Contains(t, registry.list(), "got 3")
		require.Equal(t, []string{"3", "4", "5"}, r.letterKeys())
		for _, letter := range r.broker.Letters() {
			assert.Equal(t, consumer.ReasonPermanent, letter.Reason)
		}
	})
}
