package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/semel-go/semel/internal/outage"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

// Run consumes from source until ctx ends. It checks the configuration, the store
// and the broker before it takes a message.
//
// When ctx ends, Run stops fetching, gives back what hasn't started, lets running
// handlers finish, and returns nil. Outages pause it. It returns an error only for
// what no retry can mend, after stopping in the same way.
func Run(ctx context.Context, cfg Config, source Source, handler Handler) (err error) {
	if handler.store == nil {
		return errors.New("consumer: no handler: give a store and a function to consumer.Tx, consumer.TxBatch or consumer.Lease")
	}
	if source == nil {
		return errors.New("consumer: no source: make one with kafka.NewSource or nats.NewSource")
	}
	cfg = cfg.withDefaults(&handler)
	if err := cfg.validate(&handler); err != nil {
		return err
	}
	feed, err := open(ctx, &cfg, source, &handler)
	if err != nil {
		if ctx.Err() != nil {
			return nil // Told to stop while starting, which is a clean stop.
		}
		return err
	}
	defer func() { err = errors.Join(err, feed.Close()) }()
	return newEngine(ctx, cfg, feed, &handler).run()
}

func open(ctx context.Context, cfg *Config, source Source, handler *Handler) (Feed, error) {
	if err := handler.verify(ctx); err != nil {
		return nil, fmt.Errorf("consumer: check the store: %w", err)
	}
	orderBy := cfg.OrderBy
	if orderBy.is(Unordered) {
		orderBy = nil
	}
	feed, err := source.Open(ctx, Subscription{
		Name: cfg.Name, Lease: cfg.Lease, DrainTimeout: min(max(cfg.Timeout, cfg.ShutdownTimeout), store.Forever-abortGrace) + abortGrace,
		MaxInFlight: cfg.MaxInFlight, MaxBytes: cfg.MaxBytes, DeadLetters: cfg.DeadLetter == nil, Logger: cfg.Logger,
		OrderBy: orderBy, Store: handler.store, SharedKeys: handler.store.Shared(),
	})
	if err != nil {
		return nil, fmt.Errorf("consumer: open the source: %w", err)
	}
	return feed, nil
}

// An engine is one call of Run.
type engine struct {
	cfg      Config
	identity *Identity
	feed     Feed
	info     FeedInfo
	store    *store.Store
	mode     mode
	outages  *outage.Tracker
	observed bool

	// stopping ends when no more work may start.
	stopping context.Context
	stop     context.CancelFunc
	failure  atomic.Pointer[error]

	// mu guards the lanes and the counts of what is in flight.
	mu    sync.Mutex
	lanes map[string]*lane
	flow  flow

	goroutines sync.WaitGroup
	released   sync.WaitGroup
	handling   atomic.Int32
	standBy    atomic.Pointer[string]
	backlog    atomic.Int64

	positionKeyLog sync.Once
	failureLog     rate.Sometimes
}

func newEngine(ctx context.Context, cfg Config, feed Feed, handler *Handler) *engine {
	e := &engine{
		cfg:        cfg,
		identity:   cfg.identity(),
		feed:       feed,
		info:       feed.Info(),
		store:      handler.store,
		outages:    outage.NewTracker(cfg.Logger, cfg.Observer, cfg.Name),
		lanes:      map[string]*lane{},
		failureLog: rate.Sometimes{Interval: time.Second},
	}
	e.identity.Fingerprint.Off = true // See requestFor.
	_, unobserved := cfg.Observer.(observe.Nop)
	e.observed = !unobserved
	if cfg.DeadLetter == nil {
		e.cfg.DeadLetter = feed
	}
	e.stopping, e.stop = context.WithCancel(ctx)
	e.mode = handler.start(e)
	return e
}

func (e *engine) run() error {
	defer e.stop()
	defer e.outages.Close()
	defer e.cfg.Health.follow(e)()

	var why string
	e.cfg.Retention, why = e.cfg.retention(e.info, e.store.Options().Retention)
	kept := e.cfg.Retention.String()
	if e.cfg.Retention == store.Forever {
		kept = "forever"
	}
	e.cfg.Logger.Info("semel: consuming", "broker", e.info.System, "retention", kept, "because", why)

	if err := e.feed.Run(e.stopping, e); err != nil {
		e.fail(err)
	}
	e.stop()
	e.released.Wait()
	if stuck := e.handling.Load(); stuck > 0 {
		e.cfg.Logger.Warn("semel: stopped with handlers that ignore their context; each keeps its key until it returns", "handlers", stuck)
	} else {
		e.goroutines.Wait()
	}
	if failure := e.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// fail ends Run with err, unless it is ending with another already.
func (e *engine) fail(err error) {
	e.failure.CompareAndSwap(nil, &err)
	e.stop()
}

// Outage implements [Intake].
func (e *engine) Outage(part string, err error) { e.outages.Report(part, err) }

// Lost implements [Intake].
func (e *engine) Lost(count int, err error) {
	e.cfg.Logger.Error("semel: the broker dropped messages before they were handled", "messages", count, "error", err)
	e.observe(observe.Event{Kind: observe.Lost, Count: count})
}

// StandBy implements [Intake].
func (e *engine) StandBy(reason string) { e.standBy.Store(&reason) }

// Backlog implements [Intake].
func (e *engine) Backlog(messages int64) { e.backlog.Store(messages) }

func (e *engine) observe(event observe.Event) {
	if e.observed {
		event.Consumer = e.cfg.Name
		e.cfg.Observer.Observe(event)
	}
}
