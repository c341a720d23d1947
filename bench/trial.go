package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/semel-go/semel/bench/internal/byhand"
)

// trialLimit turns a hang into a failure.
const trialLimit = 20 * time.Minute

// A trial is one run of one side.
type trial struct {
	side
	cleanups
	lab *lab
	// name is that of the consumer, and of the database, prefix or bucket that holds its keys.
	name     string
	storeURL string
	// db is for looking at an SQL store from outside.
	db      byhand.DB
	plan    *plan
	handler *handler
	profile string
	figures sample
}

// run times the side once on an empty store, and checks what it did.
func (l *lab) run(ctx context.Context, s side, profile string) (_ sample, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, trialLimit+s.sustain, fmt.Errorf("the run took over %v", trialLimit+s.sustain))
	defer cancel()
	if s.storedKeys > 0 && s.who != semel { // Its table outlives the run, and has no consumer's name in a key.
		l.series++
		s.series = l.series
	}
	t := &trial{side: s, lab: l, name: newName(), plan: newPlan(s.workload), profile: profile, figures: sample{}}
	t.setUpHandler()
	defer func() { err = errors.Join(err, t.close()) }()

	if err := t.createStore(ctx); err != nil {
		return nil, fmt.Errorf("create the store: %w", err)
	}
	switch {
	case s.sustain > 0:
		return t.figures, t.sustainLoad(ctx)
	case s.outbox.work != noOutbox:
		return t.figures, t.runOutbox(ctx)
	case s.route == viaMarkCommand:
		return t.figures, t.markKeys(ctx)
	case s.route == viaReplayCommand:
		return t.figures, t.replayLetters(ctx)
	case s.hasBroker():
		err = t.consume(ctx)
	default:
		err = t.call(ctx)
	}
	if err != nil {
		return nil, err
	}
	if err := t.verify(ctx); err != nil {
		return nil, fmt.Errorf("wrong result: %w", err)
	}
	return t.figures, t.measureTable(ctx)
}

func (t *trial) setUpHandler() {
	t.handler = newHandler(t.plan)
	t.handler.job = t.job
	if t.job == callsService {
		t.handler.service = startService(t.handlerTime)
		t.closeLater(t.handler.service)
	} else {
		t.handler.takes = t.handlerTime
	}
	if t.alike && t.who != semel {
		t.handler.slots = make(chan struct{}, usualConcurrency)
	}
}

// timed runs work with the clock going.
func (t *trial) timed(work func() error) error {
	m, err := startMeter(t.profile)
	if err != nil {
		return err
	}
	err = work()
	return errors.Join(err, m.stop(t.messages, t.figures))
}

// newPayments is how many payments should have an effect.
func (t *trial) newPayments() int {
	if t.rewound {
		return 0
	}
	return len(t.plan.payments)
}

func (t *trial) verify(ctx context.Context) error {
	if err := t.handler.verify(t.side); err != nil || t.mode == underLease {
		return err
	}
	return errors.Join(verifyLedger(ctx, t.db, t.newPayments()), verifyBalances(ctx, t.db, t.job))
}

// logger shows trouble that the trial didn't plan.
func (t *trial) logger() *slog.Logger {
	level := slog.LevelWarn
	if t.failures > 0 || t.route == viaReplayCommand {
		level = slog.LevelError + 1
	}
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
}
