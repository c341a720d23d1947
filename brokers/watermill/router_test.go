package watermill_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	wm "github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/brokers/watermill/internal/routertest"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

func TestAFailedDeliveryIsNotADuplicate(t *testing.T) {
	t.Parallel()
	s, charge := newStore(t), &counter{failures: 2}
	r := newRig(t, charge.handle, watermill.Middleware(s, billing))
	r.send(payment("p1"))
	r.send(payment("p1"))
	assert.EqualValues(t, 3, charge.runs.Load())

	record, err := s.Find(t.Context(), store.Scope{Name: "billing/charge", Topic: "payments"}.ID("p1"))
	require.NoError(t, err)
	assert.Equal(t, store.StateDone, record.State)
}

func TestAFailedPublishIsRepeatedWithoutTheHandler(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	r := newRig(t, func(msg *message.Message) ([]*message.Message, error) {
		runs.Add(1)
		receipt := message.NewMessageWithContext(msg.Context(), wm.NewUUID(), []byte("\x00\xff"))
		receipt.Metadata.Set("for", msg.UUID)
		return []*message.Message{receipt}, nil
	}, watermill.Middleware(newStore(t), billing))
	r.output.failures = 1
	r.send(payment("p1"))

	require.Len(t, r.output.sent, 2)
	first, second := <-r.output.sent, <-r.output.sent
	assert.True(t, first.Equals(second), "%v and %v", first, second)
	assert.Equal(t, "p1", second.Metadata.Get("for"))
	assert.EqualValues(t, 1, runs.Load())
}

func permutations(names ...string) (orders [][]string) {
	if len(names) == 0 {
		return [][]string{nil}
	}
	for i, first := range names {
		for _, rest := range permutations(slices.Delete(slices.Clone(names), i, i+1)...) {
			orders = append(orders, append([]string{first}, rest...))
		}
	}
	return orders
}

// The handler fails, panics and then works. Whether a given order retries or
// poisons the message is Watermill's affair; resends must then pay exactly once.
func TestEveryOrderOfTheStockMiddlewarePaysOnce(t *testing.T) {
	t.Parallel()
	for _, order := range permutations("semel", "Retry", "Timeout", "Recoverer", "PoisonQueue") {
		t.Run(strings.Join(order, ","), func(t *testing.T) {
			letters := newOutbox()
			byName := map[string]message.HandlerMiddleware{
				"semel":       watermill.Middleware(newStore(t), billing),
				"Retry":       middleware.Retry{MaxRetries: 3}.Middleware,
				"Timeout":     middleware.Timeout(routertest.Patience),
				"Recoverer":   middleware.Recoverer,
				"PoisonQueue": poisonQueue(t, letters),
			}
			var stack []message.HandlerMiddleware
			for _, name := range order {
				stack = append(stack, byName[name])
			}
			var runs atomic.Int32
			r := newRig(t, func(*message.Message) ([]*message.Message, error) {
				switch runs.Add(1) {
				case 1:
					return nil, errDeclined
				case 2:
					panic("oops")
				}
				return nil, nil
			}, stack...)

			r.send(payment("p1"))
			for len(letters.sent) > 0 {
				require.Less(t, runs.Load(), int32(3), "a paid message was poisoned")
				r.send(<-letters.sent)
			}
			r.send(payment("p1"))
			assert.EqualValues(t, 3, runs.Load())
		})
	}
}

func TestAPoisonedMessageThatIsSentAgainRuns(t *testing.T) {
	t.Parallel()
	letters, charge := newOutbox(), &counter{failures: 3}
	var reasons []string
	r := newRig(t, func(msg *message.Message) ([]*message.Message, error) {
		reasons = append(reasons, msg.Metadata.Get(middleware.ReasonForPoisonedKey))
		return charge.handle(msg)
	}, watermill.Middleware(newStore(t), billing), poisonQueue(t, letters))

	r.send(payment("p1"))
	var letter *message.Message
	for range charge.failures {
		letter = routertest.Next(t, letters.sent)
		r.send(letter) // It fails with the reason that it already has.
	}
	r.send(letter)
	assert.Equal(t, []string{"", "declined", "declined", "declined"}, reasons)
	assert.Empty(t, letters.sent)
}

func TestABadKeyGoesToThePoisonQueueOnEitherSide(t *testing.T) {
	t.Parallel()
	letters := newOutbox()
	queue := poisonQueue(t, letters)
	for _, stack := range [][]message.HandlerMiddleware{
		{queue, watermill.Middleware(newStore(t), billing)},
		{watermill.Middleware(newStore(t), watermill.Config{Name: "billing", PoisonQueue: queue}), queue},
	} {
		charge := new(counter)
		r := newRig(t, charge.handle, stack...)
		r.send(payment("p1"))
		for want, msg := range map[string]*message.Message{
			store.ErrMismatch.Error(): message.NewMessage("p1", []byte(`{"cents":999}`)),
			consumer.ErrNoKey.Error(): payment(""),
		} {
			r.send(msg)
			assert.Contains(t, routertest.Next(t, letters.sent).Metadata.Get(middleware.ReasonForPoisonedKey), want)
		}
		assert.EqualValues(t, 1, charge.runs.Load())
	}
}

func TestAHandlerMayAckOrNackByItself(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	r := newRig(t, func(msg *message.Message) ([]*message.Message, error) {
		if runs.Add(1) == 1 {
			msg.Nack()
		} else {
			msg.Ack()
			<-msg.Context().Done() // The ack ends it, and the commit must still land.
		}
		return nil, nil
	}, watermill.Middleware(newStore(t), billing))
	r.send(payment("p1"))
	r.send(payment("p1"))
	r.results.Successes(t, 3)
	assert.EqualValues(t, 2, runs.Load())
}

func TestAMessageThatIsAckedAlreadyStillRuns(t *testing.T) {
	t.Parallel()
	ended := func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			<-msg.Context().Done()
			return next(msg)
		}
	}
	charge := new(counter)
	r := newRig(t, charge.handle, middleware.InstantAck, ended, watermill.Middleware(newStore(t), billing))
	r.send(payment("p1"))
	require.NoError(t, routertest.Next(t, r.results))
	assert.EqualValues(t, 1, charge.runs.Load())
}

func TestClosingTheRouterPoisonsNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		returned  error
		runsAfter int32
	}{
		"the context's error": {context.Canceled, 1},
		"a client's error":    {errors.New("rpc error: code = Canceled"), 1},
		"finished work":       {nil, 0},
	} {
		s, letters, started := newStore(t), newOutbox(), make(chan struct{})
		r := newRig(t, func(msg *message.Message) ([]*message.Message, error) {
			close(started)
			<-msg.Context().Done()
			return nil, c.returned
		}, poisonQueue(t, letters), watermill.Middleware(s, billing))
		sent := r.start(payment("p1"))
		routertest.Next(t, started)
		require.NoError(t, r.router.Close())
		assert.ErrorIs(t, routertest.Next(t, r.results), c.returned, name)
		require.NoError(t, routertest.Next(t, sent))
		assert.Empty(t, letters.sent, name)

		restarted := new(counter)
		newRig(t, restarted.handle, watermill.Middleware(s, watermill.Config{Name: "billing", Lease: time.Hour})).send(payment("p1"))
		assert.Equal(t, c.runsAfter, restarted.runs.Load(), name)
	}
}

type Paid struct{ Ref string }

func TestEachCQRSHandlerSeesAnEventOnce(t *testing.T) {
	t.Parallel()
	pubSub, results := gochannel.NewGoChannel(gochannel.Config{}, wm.NopLogger{}), routertest.NewResults()
	handlers := map[string]*counter{"invoice": {failures: 1}, "email": {}}
	routertest.Run(t, func(router *message.Router) {
		router.AddMiddleware(results.Middleware, watermill.Middleware(newStore(t), watermill.Config{Name: "billing", Key: consumer.Field("Ref")}))
		processor, err := cqrs.NewEventProcessorWithConfig(router, cqrs.EventProcessorConfig{
			GenerateSubscribeTopic: func(cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) { return "events", nil },
			SubscriberConstructor:  func(cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) { return pubSub, nil },
			Marshaler:              cqrs.JSONMarshaler{},
		})
		require.NoError(t, err)
		for name, handler := range handlers {
			require.NoError(t, processor.AddHandlers(cqrs.NewEventHandler(name, func(ctx context.Context, _ *Paid) error {
				_, guarded := store.WorkFrom(ctx)
				assert.True(t, guarded)
				_, err := handler.handle(nil)
				return err
			})))
		}
	})
	for range 2 {
		msg, err := cqrs.JSONMarshaler{}.Marshal(Paid{"r1"}) // with a new UUID each time
		require.NoError(t, err)
		require.NoError(t, pubSub.Publish("events", msg))
	}
	results.Successes(t, 4)
	assert.EqualValues(t, 2, handlers["invoice"].runs.Load())
	assert.EqualValues(t, 1, handlers["email"].runs.Load())
}
