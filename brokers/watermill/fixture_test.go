package watermill_test

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"

	wm "github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/brokers/watermill/internal/routertest"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

func TestMain(m *testing.M) {
	// Sarama's metrics start one goroutine for the life of the process.
	goleak.VerifyTestMain(m, append(testenv.IgnoreServers(), goleak.IgnoreTopFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))...)
}

var (
	billing     = watermill.Config{Name: "billing"}
	errDeclined = errors.New("declined")
	quiet       = store.Options{Logger: slog.New(slog.DiscardHandler)}
)

func newStore(t *testing.T) *store.Store { return storeOn(t, memory.NewDriver()) }

func storeOn(t *testing.T, driver store.Driver) *store.Store {
	s := store.New(driver, quiet)
	t.Cleanup(func() { s.Close() })
	return s
}

func payment(uuid string) *message.Message { return message.NewMessage(uuid, []byte(`{"cents":100}`)) }

// A counter is a handler that counts its runs, and fails the first few.
type counter struct {
	failures int32
	runs     atomic.Int32
}

func (c *counter) handle(*message.Message) ([]*message.Message, error) {
	if c.runs.Add(1) <= c.failures {
		return nil, errDeclined
	}
	return nil, nil
}

// A flakyPublisher is a publisher that fails the first few times.
type flakyPublisher struct {
	counter
	sent chan *message.Message
}

func newOutbox() *flakyPublisher { return &flakyPublisher{sent: make(chan *message.Message, 64)} }

func (o *flakyPublisher) Publish(_ string, messages ...*message.Message) error {
	for _, msg := range messages {
		if err := msg.Context().Err(); err != nil && msg.Metadata.Get(middleware.ReasonForPoisonedKey) == "" {
			return err
		}
		o.sent <- msg.Copy()
	}
	_, err := o.handle(nil)
	return err
}

func (*flakyPublisher) Close() error { return nil }

func poisonQueue(t *testing.T, letters *flakyPublisher) message.HandlerMiddleware {
	queue, err := middleware.PoisonQueueWithFilter(letters, "poison", watermill.ShouldPoison)
	require.NoError(t, err)
	return queue
}

// A rig is a router with one handler on gochannel.
type rig struct {
	t       *testing.T
	router  *message.Router
	pubSub  *gochannel.GoChannel
	results routertest.Results
	output  *flakyPublisher
}

func newRig(t *testing.T, handler message.HandlerFunc, middlewares ...message.HandlerMiddleware) *rig {
	r := &rig{t: t, results: routertest.NewResults(), output: newOutbox()}
	r.pubSub = gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, wm.NopLogger{})
	r.router = routertest.Run(t, func(router *message.Router) {
		router.AddMiddleware(r.results.Middleware)
		router.AddMiddleware(middlewares...)
		router.AddHandler("charge", "payments", r.pubSub, "receipts", r.output, handler)
	})
	return r
}

// send returns once the message is acknowledged, or the router has closed.
func (r *rig) send(msg *message.Message) {
	r.t.Helper()
	require.NoError(r.t, routertest.Next(r.t, r.start(msg)))
}

func (r *rig) start(msg *message.Message) <-chan error {
	done := make(chan error, 1)
	go func() { done <- r.pubSub.Publish("payments", msg) }()
	return done
}
