package watermill_test

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

// These tests call the middleware directly, in virtual time.

// A link is one Store's way to a driver. Its swaps fail while it is cut.
type link struct {
	*memory.Driver
	cut atomic.Bool
}

func (l *link) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	if l.cut.Load() {
		return nil, io.ErrUnexpectedEOF
	}
	return l.Driver.Swap(ctx, writes)
}

func mustHandle(t *testing.T, handler message.HandlerFunc, msg *message.Message) []*message.Message {
	t.Helper()
	output, err := handler(msg)
	require.NoError(t, err)
	return output
}

func TestADuplicateWaitsForTheHolderWhoMayFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		charge := &counter{failures: 1}
		var running atomic.Int32
		handle := watermill.Middleware(newStore(t), billing)(func(msg *message.Message) ([]*message.Message, error) {
			assert.EqualValues(t, 1, running.Add(1))
			defer running.Add(-1)
			time.Sleep(5 * store.DefaultLease)
			return charge.handle(msg)
		})
		var failures atomic.Int32
		var copies sync.WaitGroup
		for range 3 {
			copies.Go(func() {
				if _, err := handle(payment("p1")); err != nil {
					assert.Same(t, errDeclined, err)
					failures.Add(1)
				}
			})
		}
		copies.Wait()
		assert.EqualValues(t, 1, failures.Load())
		assert.EqualValues(t, 2, charge.runs.Load())
	})
}

func TestAnOutageIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, charge := &link{Driver: memory.NewDriver()}, new(counter)
		handle := watermill.Middleware(storeOn(t, l), billing)(charge.handle)
		l.cut.Store(true)
		time.AfterFunc(time.Hour, func() { l.cut.Store(false) })

		_, err := middleware.Timeout(time.Minute)(handle)(payment("p1"))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.False(t, watermill.ShouldPoison(err), err)
		mustHandle(t, handle, payment("p1"))
		assert.EqualValues(t, 1, charge.runs.Load())
	})
}

func TestALostLeaseIsNotTheHandlersFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, runs := &link{Driver: memory.NewDriver()}, 0
		mustHandle(t, watermill.Middleware(storeOn(t, l), billing)(func(msg *message.Message) ([]*message.Message, error) {
			if runs++; runs == 1 {
				l.cut.Store(true)
				defer l.cut.Store(false)
				<-msg.Context().Done()
			}
			return nil, msg.Context().Err()
		}), payment("p1"))
		assert.Equal(t, 2, runs)
	})
}

func TestAClosedStorePoisonsNothing(t *testing.T) {
	s := newStore(t)
	require.NoError(t, s.Close())
	_, err := watermill.Middleware(s, billing)(new(counter).handle)(payment("p1"))
	assert.ErrorIs(t, err, store.ErrUnusable)
	assert.False(t, watermill.ShouldPoison(err))
}

func TestNoKindOfRedeliverySpins(t *testing.T) {
	type output = []*message.Message
	for name, c := range map[string]struct {
		handler message.HandlerFunc
		uuid    string
	}{
		"an error":         {func(*message.Message) (output, error) { return nil, errDeclined }, "p1"},
		"a panic":          {func(*message.Message) (output, error) { panic("oops") }, "p1"},
		"a nack":           {func(m *message.Message) (output, error) { m.Nack(); return nil, nil }, "p1"},
		"a failed publish": {func(*message.Message) (output, error) { return output{payment("out")}, nil }, "p1"},
		"no key":           {nil, ""},
		"a mismatch":       {nil, "done"},
	} {
		synctest.Test(t, func(t *testing.T) {
			guard := watermill.Middleware(newStore(t), billing)
			mustHandle(t, guard(new(counter).handle), message.NewMessage("done", nil))
			handle, start := middleware.Recoverer(guard(c.handler)), time.Now()
			for range 100 {
				_, _ = handle(payment(c.uuid))
			}
			assert.Greater(t, time.Since(start), 40*time.Second, name)
		})
	}
}

func TestAFailingMessageHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handle := watermill.Middleware(newStore(t), billing)((&counter{failures: 20}).handle)
		for range 20 {
			_, _ = handle(payment("bad"))
		}
		start := time.Now()
		mustHandle(t, handle, payment("good"))
		assert.Zero(t, time.Since(start))
	})
}

func TestEachRetryGetsTheWholeTimeout(t *testing.T) {
	for _, semelInside := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			outer, inner := watermill.Middleware(newStore(t), billing), middleware.Timeout(time.Minute)
			if semelInside {
				outer, inner = inner, outer
			}
			start := time.Now()
			_, err := middleware.Retry{MaxRetries: 2}.Middleware(outer(inner(func(msg *message.Message) ([]*message.Message, error) {
				<-msg.Context().Done()
				return nil, msg.Context().Err()
			})))(payment("p1"))
			assert.Equal(t, 3*time.Minute, time.Since(start))
			assert.True(t, watermill.ShouldPoison(err), err)
		})
	}
}

func TestAHandlerThatEditsItsMessageKeepsItsKey(t *testing.T) {
	charge := &counter{failures: 1}
	guard := watermill.Middleware(newStore(t), watermill.Config{Name: "billing", Key: consumer.Field("cents")})
	handle := middleware.Retry{MaxRetries: 1, ResetContextOnRetry: true}.Middleware(guard(func(msg *message.Message) ([]*message.Message, error) {
		msg.Payload[len(`{"cents":`)]++
		return charge.handle(msg)
	}))
	mustHandle(t, handle, payment("p1"))
	mustHandle(t, handle, payment("p2"))
	assert.EqualValues(t, 2, charge.runs.Load())
}

func TestOutputTooLargeToKeepIsPublishedOnce(t *testing.T) {
	runs := 0
	handle := watermill.Middleware(newStore(t), billing)(func(*message.Message) ([]*message.Message, error) {
		runs++
		return []*message.Message{message.NewMessage("out", make([]byte, store.MaxResultSize))}, nil
	})
	assert.Len(t, mustHandle(t, handle, payment("p1")), 1)
	_, err := handle(payment("p1"))
	assert.ErrorIs(t, err, store.ErrResultTooLarge)
	assert.True(t, watermill.ShouldPoison(err))
	assert.Equal(t, 1, runs)
}

func TestKeysComeFromWhereTheConfigSays(t *testing.T) {
	for name, c := range map[string]struct {
		config watermill.Config
		want   store.ID
	}{
		"default":  {watermill.Config{}, store.Scope{Name: "b"}.ID("k1")},
		"selector": {watermill.Config{Key: consumer.Header("ref"), Scope: consumer.Header("org")}, store.Scope{Name: "b", Topic: "acme"}.ID("r1")},
		"factory": {
			watermill.Config{KeyFactory: middleware.NewMessageHasherFromMetadataField("ref"), Tenant: consumer.Header("org")},
			store.Scope{Name: "b", Tenant: "acme"}.ID("r1"),
		},
	} {
		msg := payment("p1")
		msg.Metadata = message.Metadata{"idempotency_key": "k1", "ref": "r1", "org": "acme"}
		c.config.Name = "b"
		var work store.Work
		mustHandle(t, watermill.Middleware(newStore(t), c.config)(func(msg *message.Message) ([]*message.Message, error) {
			work, _ = store.WorkFrom(msg.Context())
			return nil, nil
		}), msg)
		assert.Equal(t, c.want, work.ID, name)
	}
}

func TestAnEmptyKeyFromAFactoryIsAnError(t *testing.T) {
	config := watermill.Config{Name: "billing", KeyFactory: func(*message.Message) (string, error) { return "", nil }}
	_, err := watermill.Middleware(newStore(t), config)(nil)(payment("p1"))
	assert.ErrorIs(t, err, consumer.ErrNoKey)
}

func TestAWrongConfigIsRefusedAtStart(t *testing.T) {
	for want, config := range map[string]watermill.Config{
		"Name is empty": {},
		"has a slash":   {Name: "a/b"},
		"both set":      {Name: "a", Key: consumer.Header("k"), KeyFactory: middleware.NewMessageHasherSHA256(64)},
		"Lease is 30ns": {Name: "a", Lease: 30},
		"Retention":     {Name: "a", Retention: -1},
		"JSONPath":      {Name: "a", Key: consumer.Field("$.id")},
	} {
		require.ErrorContains(t, config.Validate(), want)
		assert.PanicsWithError(t, config.Validate().Error(), func() { watermill.Middleware(newStore(t), config) })
	}
}

func TestABinaryCloudEventOfAnotherTypeIsAMismatch(t *testing.T) {
	byRef := watermill.Config{Name: "billing", KeyFactory: middleware.NewMessageHasherFromMetadataField("ce_id")}
	for _, config := range []watermill.Config{billing, byRef} {
		charge := new(counter)
		handle := watermill.Middleware(newStore(t), config)(charge.handle)
		event := func(eventType string) *message.Message {
			msg := payment("")
			msg.Metadata = message.Metadata{"ce_source": "/shop", "ce_id": "1", "ce_type": eventType}
			return msg
		}
		mustHandle(t, handle, event("paid"))
		structured := event("")
		structured.Payload = []byte(`{"specversion":"1.0","source":"/shop","id":"1","type":"paid","data":{"cents":100}}`)
		mustHandle(t, handle, structured)
		_, err := handle(event("refunded"))
		assert.ErrorIs(t, err, store.ErrMismatch)
		assert.EqualValues(t, 1, charge.runs.Load())
	}
}

func TestAKeyFromAnEarlierReleaseIsStillChecked(t *testing.T) {
	s := newStore(t)
	_, err := s.Mark(t.Context(), store.Request{
		Scope: store.Scope{Name: "billing"}, Key: "p1", Fingerprint: store.Fingerprinting{}.Bytes(payment("p1").Payload),
	})
	require.NoError(t, err)
	handle := watermill.Middleware(s, billing)(nil)
	mustHandle(t, handle, payment("p1"))
	_, err = handle(message.NewMessage("p1", []byte("{}")))
	assert.ErrorIs(t, err, store.ErrMismatch)
}

func TestARefusedMessageThatKeepsComingBackIsLoggedWithItsCure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		s := store.New(memory.NewDriver(), store.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		defer s.Close()
		handle := watermill.Middleware(s, billing)(nil)
		for range 30 {
			_, err := handle(payment(""))
			require.ErrorIs(t, err, consumer.ErrNoKey)
		}
		assert.Equal(t, 1, strings.Count(log.String(), "set Config.PoisonQueue"))
	})
}

type sqlError string

func (e sqlError) Error() string    { return "SQLSTATE " + string(e) }
func (e sqlError) SQLState() string { return string(e) }

func TestContentionIsTriedAgainAndNeverPoisoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var payloads []string
		mustHandle(t, watermill.Middleware(newStore(t), billing)(func(msg *message.Message) ([]*message.Message, error) {
			payloads = append(payloads, string(msg.Payload))
			if msg.Payload = nil; len(payloads) < 50 {
				return nil, sqlError("40001")
			}
			return nil, nil
		}), payment("p1"))
		assert.Equal(t, slices.Repeat([]string{`{"cents":100}`}, 50), payloads)
	})
}
