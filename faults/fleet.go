package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/semel-go/semel/internal/testing/servers"
)

// fleetSize is the number of instances that normally run. One more seat is for those that join.
const fleetSize = 3

// A fleet keeps consumer processes running, as an orchestrator would.
type fleet struct {
	seats   []*seat
	started int
	// poisonings are the deaths that a payment caused.
	poisonings []fault
}

// A seat is a place for one instance after another, with its own way to the store.
type seat struct {
	config     workerConfig
	storeProxy *servers.Proxy
	wanted     bool
	current    *instance
}

type instance struct {
	*servers.Process
	number int
	ending bool
}

func (i *instance) end(sig syscall.Signal) error {
	i.ending = true
	return i.Signal(sig)
}

func (s *seat) vacate() error {
	s.wanted = false
	if s.current == nil {
		return nil
	}
	return s.current.end(syscall.SIGTERM)
}

// tend replaces the instances that have ended, and fails on one that ended without cause.
func (f *fleet) tend() error {
	for _, s := range f.seats {
		if s.current != nil && !s.current.Running() {
			if err := f.bury(s); err != nil {
				return err
			}
		}
		if s.current == nil && s.wanted {
			if err := f.start(s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *fleet) bury(s *seat) (err error) {
	dead := s.current
	switch code := dead.ExitCode(); {
	case code == exitPoisoned:
		f.poisonings = append(f.poisonings, fault{kill, dead.number, time.Now(), time.Now()})
	case code == exitAtStart: // it is right to refuse while a server is down
	case code <= 0 && dead.ending:
	default:
		err = fmt.Errorf("instance %d ended by itself, with status %d:\n%s", dead.number, code, dead.LogTail())
	}
	s.current = nil
	return errors.Join(err, dead.Close())
}

func (f *fleet) start(s *seat) error {
	f.started++
	config := s.config
	config.Instance = f.started
	argument, err := json.Marshal(config)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	process, err := servers.NewProcess(self, workerCommand, string(argument))
	if err != nil {
		return err
	}
	s.current = &instance{Process: process, number: f.started}
	return process.Start()
}

// consuming reports whether each seat is as it should be: empty, or taking messages.
func (f *fleet) consuming() bool {
	for _, s := range f.seats {
		if s.wanted != (s.current != nil) {
			return false
		}
		if s.wanted {
			if _, err := os.Stat(s.current.Dir + "/" + readyFile); err != nil || s.current.ending {
				return false
			}
		}
	}
	return true
}

func (f *fleet) dismiss() error {
	var err error
	for _, s := range f.seats {
		err = errors.Join(err, s.vacate())
	}
	return err
}

func (f *fleet) Close() error {
	var err error
	for _, s := range f.seats {
		if s.current != nil {
			err = errors.Join(err, s.current.Close())
		}
	}
	return err
}
