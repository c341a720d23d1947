package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

const (
	// workerCommand, as the first argument, makes this program one consumer instance.
	workerCommand = "worker"
	// readyFile appears in an instance's directory once it has passed its start-up checks.
	readyFile = "ready"
)

// An instance's exit statuses, which stay clear of those of a panic and of the race detector.
const (
	exitAtStart = 10 + iota
	exitWhileRunning
	exitPoisoned
)

const (
	handlerTimeout = time.Second
	batchSize      = 64
)

var retries = retry.Policy{Attempts: 10, Initial: 10 * time.Millisecond, Max: 50 * time.Millisecond}

type workerConfig struct {
	combination
	Instance                       int
	Name, LogFile                  string
	BrokerURL, StoreURL, LedgerURL string
}

// A worker is one consumer instance.
type worker struct {
	workerConfig
	actor
	log    *slog.Logger
	store  *open.Backend
	source *open.Source
	ledger *ledger
	ready  bool
}

func becomeWorkerIfAsked() {
	if len(os.Args) != 3 || os.Args[1] != workerCommand {
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	w := &worker{}
	err := w.run(ctx, os.Args[2])
	stop()
	if err == nil {
		os.Exit(0)
	}
	fmt.Fprintln(os.Stderr, err)
	if w.ready {
		os.Exit(exitWhileRunning)
	}
	os.Exit(exitAtStart)
}

func (w *worker) run(ctx context.Context, config string) (err error) {
	if err := json.Unmarshal([]byte(config), &w.workerConfig); err != nil {
		return err
	}
	if w.log, err = openLog(w.LogFile); err != nil {
		return err
	}
	w.log = w.log.With("instance", w.Instance)
	defer func() { w.log.Info("EXIT", "error", err) }()
	if w.Mode == modeMixed {
		w.Mode = []mode{modeLease, modeTx}[w.Instance%2]
	}
	if w.Mode.hole() != "" && !w.Mode.chained() {
		w.StoreURL = "memory:"
	}

	if w.ledger, err = openLedger(w.LedgerURL); err != nil {
		return err
	}
	defer w.ledger.Close()
	w.ledger.SetMaxOpenConns(4)
	w.ledger.SetMaxIdleConns(4)
	if w.store, err = open.Store(ctx, w.StoreURL, open.StoreOptions{Store: store.Options{Lease: lease, Logger: w.log}}); err != nil {
		return err
	}
	defer w.store.Close()
	if w.source, err = open.Broker(ctx, w.BrokerURL, open.BrokerOptions{Topics: []string{w.Name}}); err != nil {
		return err
	}
	defer w.source.Close()

	if w.Mode == modeWatermill {
		return w.route(ctx)
	}
	if w.Mode.chained() {
		return w.chain(ctx)
	}
	return w.consume(ctx)
}

func (w *worker) markReady() error {
	w.ready = true
	return os.WriteFile(readyFile, nil, 0o600)
}

// Open passes the source on, and notes that the start-up checks are over.
func (w *worker) Open(ctx context.Context, sub consumer.Subscription) (consumer.Feed, error) {
	feed, err := w.source.Open(ctx, sub)
	if err != nil {
		return nil, err
	}
	return feed, w.markReady()
}

func (w *worker) consume(ctx context.Context) error {
	cfg := consumer.Config{Name: w.Name, Retry: retries, Timeout: handlerTimeout, ShutdownTimeout: 5 * lease}
	if w.Scenario == unordered {
		cfg.OrderBy = consumer.Unordered
	} else if w.Broker == onNATS {
		cfg.OrderBy = consumer.Field("account")
	}
	if w.Scenario == twoAttempts {
		cfg.Retry.Attempts, cfg.Timeout = 2, 0
	}
	if w.Mode == modeShared || w.Mode == modeBatch {
		cfg.Batch = batchSize
	}

	var handler consumer.Handler
	switch {
	case w.Mode.hole() != "":
		handler = w.control(&cfg)
	case w.Mode == modeLease:
		handler = consumer.Lease(w.store, func(ctx context.Context, m *consumer.Message) error {
			return w.payOutside(ctx, m.Body, store.Work{ID: m.ID, Fence: m.Fence})
		})
	case w.Mode == modeSQL:
		db, err := sql.Open("pgx", w.StoreURL)
		if err != nil {
			return err
		}
		defer db.Close()
		db.SetMaxOpenConns(16)
		txs, err := w.store.Postgres.SQL(ctx, db)
		if err != nil {
			return err
		}
		handler = transactional(w, txs, execSQL)
	case w.Store == inSQLite:
		handler = transactional(w, w.store.SQLite, execSQL)
	default:
		handler = transactional(w, w.store.Postgres, execPgx)
	}
	return consumer.Run(ctx, cfg, w, handler)
}

func execSQL(ctx context.Context, tx *sql.Tx, statement string, args ...any) error {
	_, err := tx.ExecContext(ctx, statement, args...)
	return err
}

func execPgx(ctx context.Context, tx pgx.Tx, statement string, args ...any) error {
	_, err := tx.Exec(ctx, statement, args...)
	return err
}

// transactional writes before it misbehaves, so that each failure needs its rollback.
func transactional[T any](w *worker, s store.TxBackend[T], exec func(context.Context, T, string, ...any) error) consumer.Handler {
	pay := func(ctx context.Context, tx T, m *consumer.Message) error {
		var p payment
		if err := m.JSON(&p); err != nil {
			return err
		}
		if err := exec(ctx, tx, insertEffect, w.row(p, store.Work{ID: m.ID})...); err != nil {
			return err
		}
		return w.misbehave(ctx, p)
	}
	if w.Mode != modeBatch {
		return consumer.Tx(s, pay)
	}
	return consumer.TxBatch(s, func(ctx context.Context, tx T, batch []*consumer.Message) error {
		for _, m := range batch {
			if err := pay(ctx, tx, m); err != nil {
				return err
			}
		}
		return nil
	})
}

// payOutside has its effect last, and once begun that is never cut short. So a handler that
// fails has had no effect, and only a fault can make one repeat.
func (w *worker) payOutside(ctx context.Context, body []byte, work store.Work) error {
	var p payment
	if err := json.Unmarshal(body, &p); err != nil {
		return err
	}
	if err := errors.Join(w.misbehave(ctx, p), ctx.Err()); err != nil {
		return err
	}
	_, err := w.ledger.ExecContext(context.WithoutCancel(ctx), insertEffect, w.row(p, work)...)
	linger(p)
	return err
}

// row gives the arguments of insertEffect.
func (w *worker) row(p payment, work store.Work) []any {
	return []any{p.Ref, work.ID.String(), int64(work.Fence), w.Instance, time.Now().UnixNano()}
}
