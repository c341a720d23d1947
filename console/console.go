// Package console is semel's console in the browser: what each consumer is doing and what holds
// it up, its dead letters with replay and discard, and a search for any key, ID or position.
//
// The handler has no login. Mount it behind yours, or run `semel ui`. It keeps no state and
// starts no goroutine, so any instance of a service can answer any request.
package console

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"slices"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
)

// A Broker opens a consumer's dead letters. The Sources of packages kafka and nats are Brokers.
type Broker interface {
	DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error)
}

// Config says what a console shows. It needs a Store, a Broker or both.
type Config struct {
	// Store is where the consumers keep their keys. It gives their state and lag, and takes a pause.
	Store store.Backend
	// Broker has their dead letters.
	Broker Broker
	// Consumers limits the console to these names. The default is every consumer that reports to Store.
	Consumers []string
	// Outboxes are shown with their backlogs.
	Outboxes []*outbox.Table
	// ReadOnly turns every action off.
	ReadOnly bool
	// Logger hears of each action. The default is [slog.Default].
	Logger *slog.Logger
}

//go:embed assets
var assets embed.FS

// contentPolicy lets a page load the console's own files and nothing else, and makes it an
// error for a script to treat text as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

type console struct {
	Config
	system ops.System
	// passes bounds how many requests read through the dead letters at once.
	passes chan struct{}
}

// New returns the console. Mount it under a path that ends in a slash, with [http.StripPrefix].
// It refuses a write that comes from another origin.
func New(config Config) (http.Handler, error) {
	if config.Store == nil && (config.Broker == nil || len(config.Consumers) == 0) {
		return nil, errors.New("console: set Config.Store, or else both Config.Broker and Config.Consumers")
	}
	config.Logger, config.Consumers = cmp.Or(config.Logger, slog.Default()), slices.Clone(config.Consumers)
	c := &console{Config: config, passes: make(chan struct{}, 2)}
	if config.Store != nil {
		c.system.Store = config.Store.Core()
	}
	if config.Broker != nil {
		c.system.Broker = promptBroker{config.Broker}
	}

	files, err := fs.Sub(assets, "assets")
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /", http.FileServerFS(files))
	routes.Handle("GET /api/setup", endpoint(c.setup))
	routes.Handle("GET /api/consumers", endpoint(c.consumers))
	routes.Handle("GET /api/outboxes", endpoint(c.outboxes))
	routes.Handle("GET /api/explain", c.pass(c.explain))
	routes.Handle("GET /api/count", c.pass(c.ofConsumer(c.count)))
	routes.Handle("GET /api/letters", c.pass(c.ofConsumer(c.letters)))
	routes.Handle("GET /api/letter", c.pass(c.ofConsumer(c.letter)))
	routes.Handle("POST /api/replay", c.action("replay", c.onLetters(c.system.Replay)))
	routes.Handle("POST /api/discard", c.action("discard", c.onLetters(c.system.Discard)))
	routes.Handle("POST /api/pause", c.action("pause", c.pause))
	routes.Handle("POST /api/resume", c.action("resume", c.resume))

	guarded := http.NewCrossOriginProtection().Handler(routes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("Referrer-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		guarded.ServeHTTP(w, r)
	}), nil
}
