package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

// Run consumes from source until ctx ends. It checks the configuration, the store
// and the broker before it takes a message.
//
// When ctx ends, Run stops fetching, gives back what hasn't started, lets running
// handlers finish, and returns nil. Outages pause it. It returns an error only for
// what no retry can mend, after stopping in the same way.
func Run(ctx context.Context, cfg Config, source Source, handler Handler) (err error) {
	overall, err := handler.overall()
	if err != nil {
		return err
	}
	if source == nil {
		return errors.New("consumer: no source: make one with kafka.NewSource or nats.NewSource")
	}
	cfg = cfg.withDefaults(&overall)
	if err := errors.Join(cfg.validate(&overall), cfg.validatePark(source)); err != nil {
		return err
	}
	defer func() {
		if _, starting := errors.AsType[startError](err); starting && ctx.Err() != nil {
			err = nil // Told to stop while starting, which is a clean stop.
		}
	}()
	feed, err := open(ctx, &cfg, source, &overall)
	if err != nil {
		return startError{err}
	}
	defer func() { err = errors.Join(err, feed.Close()) }()
	return consume(ctx, cfg, source, feed, &handler, &overall)
}

// A startError comes before any message was taken.
type startError struct{ error }

func (e startError) Unwrap() error { return e.error }

func open(ctx context.Context, cfg *Config, source Source, handler *Handler) (Feed, error) {
	if err := handler.verify(ctx); err != nil {
		return nil, fmt.Errorf("consumer: check the store: %w", err)
	}
	feed, err := source.Open(ctx, Subscription{
		Name: cfg.Name, Lease: cfg.Lease, DrainTimeout: min(max(cfg.Timeout, cfg.ShutdownTimeout), store.Forever-engine.AbortGrace) + engine.AbortGrace,
		MaxInFlight: cfg.MaxInFlight, MaxBytes: cfg.MaxBytes, DeadLetters: cfg.DeadLetter == nil, Logger: cfg.Logger,
		OrderBy: cfg.order(), Store: handler.store, SharedKeys: (*keys.Store)(handler.store).Shared(),
	})
	if err != nil {
		return nil, fmt.Errorf("consumer: open the source: %w", err)
	}
	return feed, nil
}

func consume(ctx context.Context, cfg Config, source Source, feed Feed, handler, overall *Handler) error {
	asked, err := readControl(ctx, overall.store, cfg.Name)
	if err != nil {
		return startError{err}
	}
	var crashedBefore time.Time
	if overall.defaultBatch > 0 {
		crashed, stopped, err := markRunning(ctx, overall.store, &cfg)
		if err != nil {
			return startError{err}
		}
		defer stopped()
		if crashed {
			crashedBefore = time.Now()
			cfg.Logger.Info("semel: an instance ended without stopping, so the first messages claim their keys before their transactions")
		}
	}
	info := feed.Info()
	if cfg.DeadLetter == nil {
		cfg.DeadLetter = feed
	}
	var why string
	cfg.Retention, why = cfg.retention(info, overall.store.Options().Retention)
	kept := cfg.Retention.String()
	if cfg.Retention == store.Forever {
		kept = "forever"
	}
	cfg.Logger.Info("semel: consuming", "broker", info.System, "retention", kept, "because", why)

	e := engine.New(ctx, engine.Config{
		Name: cfg.Name, System: info.System, Store: (*keys.Store)(overall.store), Retry: cfg.Retry,
		Timeout: cfg.Timeout, Lease: cfg.Lease, ShutdownTimeout: cfg.ShutdownTimeout,
		Concurrency: cfg.Concurrency, MaxInFlight: cfg.MaxInFlight, MaxBytes: cfg.MaxBytes,
		Rate: cfg.Rate.PerSecond, Burst: cfg.Rate.Burst, NoOutageRule: cfg.NoOutageRule, Logger: cfg.Logger, Observer: cfg.Observer,
	})
	in := &intake{
		cfg: cfg, engine: e, router: handler.start(e, cfg.Batch), crashedBefore: crashedBefore,
		identity: cfg.identity(), keysOnly: cfg.identity(), brokerOrder: info.OrderBy,
	}
	in.keysOnly.Fingerprint.Off = true
	in.lanes = in.newLanes(source, overall.store)
	defer cfg.Health.follow(in)()
	if asked.Paused != "" {
		setPause(e, asked.Paused)
	}
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { obey(e, asked) })
	reporting, stopReporting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopReporting()
	background.Go(func() { in.report(reporting) })
	return e.Run(func(ctx context.Context) error { return in.runWithLanes(ctx, feed) })
}
