package consumer

import (
	"context"
	"errors"
	"fmt"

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
	return consume(ctx, cfg, feed, &handler)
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
		Name: cfg.Name, Lease: cfg.Lease, DrainTimeout: min(max(cfg.Timeout, cfg.ShutdownTimeout), store.Forever-engine.AbortGrace) + engine.AbortGrace,
		MaxInFlight: cfg.MaxInFlight, MaxBytes: cfg.MaxBytes, DeadLetters: cfg.DeadLetter == nil, Logger: cfg.Logger,
		OrderBy: orderBy, Store: handler.store, SharedKeys: (*keys.Store)(handler.store).Shared(),
	})
	if err != nil {
		return nil, fmt.Errorf("consumer: open the source: %w", err)
	}
	return feed, nil
}

func consume(ctx context.Context, cfg Config, feed Feed, handler *Handler) error {
	info := feed.Info()
	if cfg.DeadLetter == nil {
		cfg.DeadLetter = feed
	}
	var why string
	cfg.Retention, why = cfg.retention(info, handler.store.Options().Retention)
	kept := cfg.Retention.String()
	if cfg.Retention == store.Forever {
		kept = "forever"
	}
	cfg.Logger.Info("semel: consuming", "broker", info.System, "retention", kept, "because", why)

	e := engine.New(ctx, engine.Config{
		Name: cfg.Name, System: info.System, Store: (*keys.Store)(handler.store), Retry: cfg.Retry,
		Timeout: cfg.Timeout, Lease: cfg.Lease, ShutdownTimeout: cfg.ShutdownTimeout,
		Concurrency: cfg.Concurrency, MaxInFlight: cfg.MaxInFlight, MaxBytes: cfg.MaxBytes,
		Logger: cfg.Logger, Observer: cfg.Observer,
	})
	in := &intake{cfg: cfg, engine: e, mode: handler.mode(e, cfg.Batch), identity: cfg.identity(), keysOnly: cfg.identity(), brokerOrder: info.OrderBy}
	in.keysOnly.Fingerprint.Off = true
	defer cfg.Health.follow(in)()
	return e.Run(func(ctx context.Context) error { return feed.Run(ctx, in) })
}
