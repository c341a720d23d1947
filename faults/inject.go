package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/owner"
	"github.com/semel-go/semel/internal/testing/servers"
)

// everyone stands for all instances in fault.Victim.
const everyone = -1

// A fault is one injected failure, as it happened.
type fault struct {
	Kind       faultKind
	Victim     int // an instance's number, or everyone
	Start, End time.Time
}

// strike injects a round's faults together, each on its own instance, and mends them again.
func (t *trial) strike(kinds []faultKind) error {
	// A freeze begins last and ends first: a proxy can't change while a frozen client blocks its writes.
	if at := slices.Index(kinds, freeze); at >= 0 {
		kinds = slices.Concat(kinds[:at], kinds[at+1:], []faultKind{freeze})
	}
	first := t.random.IntN(fleetSize)
	// A standby would feel nothing, so one of the faults that take a victim strikes the owner.
	if owner, ok := t.ownerSeat(); ok {
		for _, i := range t.random.Perm(len(kinds)) {
			if slices.Contains([]faultKind{kill, freeze, restart, leave, storeCut, storeSlow, storeDrop}, kinds[i]) {
				first = owner + fleetSize - i
			}
		}
	}
	length := between(t.random, lease/4, lease*3/2)
	struck, mends := make([]fault, len(kinds)), make([]func() error, len(kinds))
	for i, kind := range kinds {
		if kind == freeze {
			length = between(t.random, lease*5/4, lease*7/4)
		}
		struck[i] = fault{Kind: kind, Start: time.Now()}
		var err error
		if mends[i], err = t.inject(&struck[i], t.fleet.seats[(first+i)%fleetSize]); err != nil {
			return fmt.Errorf("%s: %w", kind, err)
		}
		t.log.Info("FAULT", "kind", kind, "victim", struck[i].Victim)
	}
	if err := t.pause(length); err != nil {
		return err
	}
	for i, f := range slices.Backward(struck) {
		if err := mends[i](); err != nil {
			return fmt.Errorf("after %s: %w", f.Kind, err)
		}
		if f.End.IsZero() {
			f.End = time.Now()
		}
		t.log.Info("MENDED", "kind", f.Kind)
		t.Faults = append(t.Faults, f)
	}
	return nil
}

// ownerSeat finds the instance that owns the JetStream durable, or one of a chain's relays.
func (t *trial) ownerSeat() (seat int, ok bool) {
	if c, ok := t.rig.broker.(*chain); ok {
		return t.seatOf(c.relay(t.ctx, t.random.IntN(len(c.outboxes))))
	}
	if t.Broker != onNATS || !t.ordered() || t.shards() > 0 {
		return 0, false
	}
	s, err := open.Store(t.ctx, t.rig.storeURL, open.StoreOptions{Inspect: true})
	if err != nil {
		return 0, false
	}
	defer s.Close()
	holder, _ := owner.Role{Store: s.Store, Consumer: t.rig.name, Name: t.rig.name + "/" + t.rig.name}.Owner(t.ctx) // or chance picks
	return t.seatOf(holder)
}

func (t *trial) seatOf(holder string) (seat int, ok bool) {
	for i, s := range t.fleet.seats[:fleetSize] {
		if s.current != nil && strings.HasSuffix(holder, fmt.Sprint(":", s.current.PID())) {
			t.log.Info("OWNER", "instance", s.current.number)
			return i, true
		}
	}
	return 0, false
}

// replaceEach stops each instance in turn, once its predecessor's successor runs.
func (t *trial) replaceEach() error {
	for _, s := range t.fleet.seats[:fleetSize] {
		if err := errors.Join(s.current.end(syscall.SIGTERM), t.awaitFleet()); err != nil {
			return err
		}
	}
	return nil
}

// inject starts a fault, notes its victim, and returns the function that ends it.
func (t *trial) inject(f *fault, s *seat) (mend func() error, err error) {
	victim := s.current
	f.Victim = victim.number
	nothing := func() error { return nil }
	switch f.Kind {
	case kill: // the fleet replaces an instance that has ended
		err := victim.end(syscall.SIGKILL)
		f.End = time.Now()
		return nothing, err
	case restart:
		return nothing, victim.end(syscall.SIGTERM)
	case deploy:
		f.Victim = everyone
		return nothing, t.replaceEach()
	case leave:
		return func() error { s.wanted = true; return nil }, s.vacate()
	case join:
		spare := t.fleet.seats[fleetSize]
		f.Victim, spare.wanted = everyone, true
		return spare.vacate, nil
	case freeze:
		if t.Store == inSQLite {
			f.Victim = everyone // it may hold the file's write lock, and then nobody can renew
		}
		return func() error { return victim.Signal(syscall.SIGCONT) }, victim.Signal(syscall.SIGSTOP)
	case storeCrash:
		f.Victim = everyone
		return t.rig.storeServer.Start, t.rig.storeServer.Kill()
	case brokerRestart, brokerFreeze, leaderChange:
		f.Victim = everyone
		return t.strikeLeader(f.Kind)
	case storeCut, storeSlow, storeDrop:
		return spoil(f.Kind, s.storeProxy), nil
	case brokerCut, brokerSlow, brokerDrop:
		f.Victim = everyone
		return spoil(f.Kind, t.rig.brokerProxies...), nil
	}
	return nil, errors.New("unknown fault")
}

// strikeLeader acts on the broker, or in a cluster on the node that leads the consumer.
func (t *trial) strikeLeader(kind faultKind) (mend func() error, err error) {
	leader := 0
	if js, ok := t.rig.broker.(*natsBroker); ok && t.onCluster() {
		err := t.await("a leader", func() (bool, error) {
			if leader, err = js.leader(t.ctx); err == nil && kind == leaderChange {
				err = js.stepDown(t.ctx)
			}
			return err == nil, err
		})
		if err != nil {
			return nil, err
		}
	}
	switch node := t.rig.brokerServers[leader]; kind {
	case brokerRestart:
		return node.Start, node.Kill()
	case brokerFreeze:
		// The others take up to nine seconds to elect a new leader, and the backlog must drain without this one.
		return func() error {
			return errors.Join(t.awaitDrain(), node.Signal(syscall.SIGCONT))
		}, node.Signal(syscall.SIGSTOP)
	}
	return func() error { return nil }, nil
}

func spoil(kind faultKind, proxies ...*servers.Proxy) (mend func() error) {
	for _, proxy := range proxies {
		switch kind {
		case storeCut, brokerCut:
			proxy.Cut()
		case storeDrop, brokerDrop:
			proxy.DropReplies()
		default:
			proxy.Delay(lease / 16)
		}
	}
	return func() error {
		for _, proxy := range proxies {
			proxy.Restore()
		}
		return nil
	}
}
