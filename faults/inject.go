package main

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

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
	case brokerRestart:
		f.Victim = everyone
		return t.rig.brokerServer.Start, t.rig.brokerServer.Kill()
	case storeCut, storeSlow, storeDrop:
		return spoil(s.storeProxy, f.Kind), nil
	case brokerCut, brokerSlow, brokerDrop:
		f.Victim = everyone
		return spoil(t.rig.brokerProxy, f.Kind), nil
	}
	return nil, errors.New("unknown fault")
}

func spoil(proxy *servers.Proxy, kind faultKind) (mend func() error) {
	switch kind {
	case storeCut, brokerCut:
		proxy.Cut()
	case storeDrop, brokerDrop:
		proxy.DropReplies()
	default:
		proxy.Delay(lease / 16)
	}
	return func() error { proxy.Restore(); return nil }
}
