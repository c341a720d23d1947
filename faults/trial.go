package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/store"
)

const (
	pollInterval = 50 * time.Millisecond
	// patience bounds every wait, above all that for the backlog to drain after a fault.
	patience = 90 * time.Second
	// A round's payments are sent in this many bursts, one each burstInterval.
	bursts        = 25
	burstInterval = 40 * time.Millisecond
)

// A trial runs one plan on servers of its own.
type trial struct {
	plan
	evidence
	recoveries []time.Duration

	ctx    context.Context
	random *rand.Rand
	log    *slog.Logger
	rig    *rig
	fleet  *fleet
}

// runTrial keeps the log of a trial that fails, and removes everything else.
func runTrial(ctx context.Context, p plan, seed uint64, at site) result {
	t := &trial{plan: p, ctx: ctx, random: p.random(seed, "trial")}
	t.Ordered, t.Lanes = p.ordered(), p.Mode != modeWatermill && p.Scenario != unordered
	r := result{plan: p, seed: seed}
	dir, err := os.MkdirTemp("", "semel-faults-")
	if err != nil {
		r.err = err
		return r
	}
	r.logFile = filepath.Join(dir, "log")
	if r.err = t.run(at, r.logFile); r.err == nil {
		r.verdict = check(&t.evidence)
	}
	r.evidence, r.recoveries = &t.evidence, t.recoveries
	if r.passed() || ctx.Err() != nil {
		r.err = errors.Join(r.err, os.RemoveAll(dir))
	}
	return r
}

func (t *trial) run(at site, logFile string) (err error) {
	if t.log, err = openLog(logFile); err != nil {
		return err
	}
	if t.rig, err = newRig(t.ctx, t.combination, at, filepath.Dir(logFile)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.rig.Close()) }()
	if t.fleet, err = t.rig.newFleet(t.combination, logFile); err != nil {
		return err
	}
	for i, kinds := range t.rounds {
		share := t.payments*(i+1)/len(t.rounds) - t.payments*i/len(t.rounds)
		if err := t.round(share, kinds); err != nil {
			return fmt.Errorf("round %d %q: %w", i+1, kinds, err)
		}
	}
	return t.finish()
}

// round sends payments, strikes while they are being handled, and waits for the recovery.
func (t *trial) round(payments int, kinds []faultKind) error {
	if err := t.awaitFleet(); err != nil {
		return err
	}
	var send []payment
	t.Payments, send = nextPayments(t.random, t.Payments, payments, t.traits())

	ctx, cancel := context.WithTimeout(t.ctx, 2*patience)
	produced := make(chan error, 1)
	go func() { produced <- t.produce(ctx, send) }()
	err := t.pause(between(t.random, 5*burstInterval, 20*burstInterval))
	if err == nil {
		err = t.strike(kinds)
	}
	mended := time.Now()
	if err == nil {
		err = t.await("the producer to finish", func() (bool, error) { return len(produced) > 0, nil })
	}
	cancel()
	if err := errors.Join(err, <-produced); err != nil {
		return err
	}
	if err := t.awaitRecovery(); err != nil {
		return err
	}
	t.recoveries = append(t.recoveries, time.Since(mended))
	t.log.Info("DRAINED", "after", time.Since(mended))
	return nil
}

func (t *trial) produce(ctx context.Context, payments []payment) error {
	for burst := range slices.Chunk(payments, len(payments)/bursts+1) {
		next := time.Now().Add(burstInterval)
		sent, err := t.rig.broker.send(ctx, burst)
		if err := errors.Join(err, sleep(ctx, time.Until(next))); err != nil {
			return fmt.Errorf("producer: %w", err)
		}
		t.Sent = append(t.Sent, sent...)
	}
	return nil
}

// finish waits until nothing is left to do, stops the instances, and gathers the evidence.
func (t *trial) finish() (err error) {
	if err := t.rig.broker.seal(t.ctx); err != nil {
		return err
	}
	for _, step := range []func() error{t.awaitFleet, t.awaitDrain, t.awaitNoClaim, t.fleet.dismiss, t.awaitFleet, t.awaitDrain} {
		if err := step(); err != nil {
			return fmt.Errorf("after the last round: %w", err)
		}
	}
	t.Faults, t.Commits = append(t.Faults, t.fleet.poisonings...), t.rig.broker.commits()
	if t.Effects, err = t.rig.ledger.effects(t.ctx); err != nil {
		return err
	}
	if js, ok := t.rig.broker.(*natsBroker); ok {
		if t.Stored, err = js.stored(t.ctx); err != nil {
			return err
		}
	}
	t.Letters, err = t.letters()
	return err
}

func (t *trial) letters() ([]letter, error) {
	if t.Mode == modeWatermill {
		return t.rig.ledger.poisoned(t.ctx)
	}
	src, err := open.Broker(t.ctx, t.rig.brokerURL, open.BrokerOptions{})
	if err != nil {
		return nil, err
	}
	defer src.Close()
	dead, err := src.DeadLetters(t.ctx, t.rig.name)
	if err != nil {
		return nil, err
	}
	defer dead.Close()
	var letters []letter
	for l, err := range dead.List(t.ctx) {
		if err != nil {
			return nil, err
		}
		one, err := newLetter(l.Message.Body, fmt.Sprintf("%s after %d attempts: %s", l.Reason, l.Attempts, l.Error))
		if err != nil {
			return nil, err
		}
		letters = append(letters, one)
	}
	return letters, nil
}

func newLetter(body []byte, cause string) (letter, error) {
	var p payment
	err := json.Unmarshal(body, &p)
	return letter{p.Ref, cause}, err
}

func (t *trial) awaitFleet() error {
	return t.await("instances to start or stop", func() (bool, error) { return t.fleet.consuming(), nil })
}

func (t *trial) awaitDrain() error {
	return t.await("the backlog to drain", t.drained)
}

func (t *trial) drained() (bool, error) {
	ctx, cancel := context.WithTimeout(t.ctx, lease)
	defer cancel()
	left, err := t.rig.broker.backlog(ctx)
	if err == nil && left != 0 {
		err = fmt.Errorf("%d messages are left", left)
	}
	return err == nil, err
}

// awaitRecovery is awaitDrain with a few healthy payments now and then. An instance that has
// only failing payments left takes that for an outage, as it should, until another succeeds.
func (t *trial) awaitRecovery() error {
	const quiet, healthy = 5 * lease, 20 // enough to reach every partition and shard
	next := time.Now().Add(quiet)
	return t.await("the backlog to drain", func() (bool, error) {
		if time.Now().After(next) {
			first := len(t.Payments)
			for ref := first + 1; ref <= first+healthy; ref++ {
				t.Payments = append(t.Payments, payment{Ref: ref, Account: fmt.Sprint("late", ref)})
			}
			ctx, cancel := context.WithTimeout(t.ctx, patience)
			defer cancel()
			sent, err := t.rig.broker.send(ctx, t.Payments[first:])
			if t.Sent, next = append(t.Sent, sent...), time.Now().Add(quiet); err != nil {
				return false, err
			}
		}
		return t.drained()
	})
}

// awaitNoClaim runs while the instances do, so a claim that one goes on renewing is found.
func (t *trial) awaitNoClaim() error {
	if t.Mode.hole() != "" {
		return nil // a control makes no claims
	}
	s, err := open.Store(t.ctx, t.rig.storeURL, open.StoreOptions{Inspect: true})
	if err != nil {
		return err
	}
	defer s.Close()
	return t.await("every claim to end", func() (bool, error) {
		for r, err := range s.Records(t.ctx) {
			if err != nil {
				return false, err
			}
			if r.State == store.StateClaimed && r.LeaseLeft > 0 && !notes.IsNote(r.Scope) {
				return false, fmt.Errorf("%s holds %v", r.Holder, r.ID)
			}
		}
		return true, nil
	})
}

// await tends the fleet until the condition holds. The condition's error says why it doesn't.
func (t *trial) await(what string, condition func() (bool, error)) error {
	for deadline := time.Now().Add(patience); ; {
		met, why := condition()
		if met {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("waited %s for %s", patience, what), why)
		}
		if err := t.pause(pollInterval); err != nil {
			return err
		}
	}
}

// pause tends the fleet for a while.
func (t *trial) pause(d time.Duration) error {
	for end := time.Now().Add(d); time.Now().Before(end); {
		if err := errors.Join(t.fleet.tend(), sleep(t.ctx, min(pollInterval, time.Until(end)))); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

// openLog opens the file that the harness and the instances of a trial all write to.
func openLog(path string) (*slog.Logger, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	return slog.New(slog.NewTextHandler(file, nil)), err
}
