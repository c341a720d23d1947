package consumer_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, testenv.IgnoreServers()...) }

var errPassing = errors.New("the ledger is not answering")

// A rig is a broker and a store's records, shared by any number of instances.
type rig struct {
	t       *testing.T
	broker  *membroker.Broker
	records *memory.Driver
	log     logBuffer
}

// bubble runs a test in virtual time, which also fails it if a goroutine is left over.
func bubble(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &rig{t: t, broker: membroker.New(), records: memory.NewDriver()})
	})
}

// An instance stands for one process.
type instance struct {
	rig   *rig
	link  *faulty.Driver
	store *store.Store
	stop  func() error
	ended chan struct{}
}

func (r *rig) instance() *instance {
	link := faulty.Wrap(r.records)
	s := store.New(link, store.Options{Logger: slog.New(slog.NewTextHandler(&r.log, nil))})
	r.t.Cleanup(func() { require.NoError(r.t, s.Close()) })
	return &instance{rig: r, link: link, store: s, ended: make(chan struct{})}
}

func (i *instance) run(cfg consumer.Config, handler consumer.Handler) *instance {
	if cfg.Name == "" {
		cfg.Name = "billing"
	}
	ctx, cancel := context.WithCancel(i.rig.t.Context())
	var err error
	go func() {
		defer close(i.ended)
		err = consumer.Run(ctx, cfg, i.rig.broker, handler)
	}()
	i.stop = func() error {
		cancel()
		<-i.ended
		return err
	}
	i.rig.t.Cleanup(func() { <-i.ended })
	synctest.Wait()
	return i
}

// lease starts an instance with a lease handler.
func (r *rig) lease(cfg consumer.Config, fn func(context.Context, *consumer.Message) error) *instance {
	i := r.instance()
	return i.run(cfg, consumer.Lease(i.store, fn))
}

// settle waits until every message is acknowledged.
func (r *rig) settle() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 6*time.Hour)
	defer cancel()
	require.NoError(r.t, r.broker.Wait(ctx), "%d messages are left", r.broker.Pending())
	synctest.Wait()
}

func (r *rig) record(key string) store.Record {
	record, err := r.instance().store.Find(r.t.Context(), store.Scope{Name: "billing", Topic: "messages"}.ID(key))
	require.NoError(r.t, err)
	return record
}

// msg returns a message with that key in that lane.
func msg(key, lane string) consumer.Message {
	return consumer.Message{
		Headers: consumer.Headers{{Name: "Idempotency-Key", Value: key}}, RecordKey: []byte(lane), Body: []byte(`{"secret":"payload"}`),
	}
}

// calls notes the keys that a handler was called with.
type calls struct {
	mu   sync.Mutex
	keys []string
}

// add notes a call, and returns how many there have been for its key.
func (c *calls) add(key string) (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keys = append(c.keys, key)
	for _, k := range c.keys {
		if k == key {
			n++
		}
	}
	return n
}

func (c *calls) handle(_ context.Context, m *consumer.Message) error {
	c.add(m.Key)
	return nil
}

func (c *calls) list() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.keys)
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
