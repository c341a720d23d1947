// Package outage keeps track of what is out of order, and logs it at a bounded rate.
package outage

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/observe"
)

const (
	// logEvery is the least time between two warnings about one part.
	logEvery = 10 * time.Second
	// fadeAfter is longer than any one try takes to fail.
	fadeAfter = 45 * time.Second
)

// A Tracker follows named parts that fail and recover. It is safe for concurrent use.
type Tracker struct {
	logger   *slog.Logger
	observer observe.Observer
	consumer string

	failing atomic.Int32 // lets a healthy report skip the lock

	mu          sync.Mutex
	parts       map[string]*part
	lastFailure time.Time
}

type part struct {
	err             error
	since, loggedAt time.Time
	fade            *time.Timer
}

// NewTracker returns a Tracker whose events carry the consumer's name, if any.
func NewTracker(logger *slog.Logger, observer observe.Observer, consumer string) *Tracker {
	return &Tracker{logger: logger, observer: observer, consumer: consumer, parts: map[string]*part{}}
}

// Report says that the named part failed with err, or with nil that it works.
func (t *Tracker) Report(name string, err error) { t.report(name, err, false) }

// ReportTry is Report for a part that is tried only while something needs it. No
// success may ever follow, so its failure fades unless it is reported again.
func (t *Tracker) ReportTry(name string, err error) { t.report(name, err, true) }

func (t *Tracker) report(name string, err error, fades bool) {
	if err == nil && t.failing.Load() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()

	p := t.parts[name]
	if err == nil {
		if p != nil && p.err != nil {
			t.recovered(name, p)
		}
		return
	}
	if p == nil {
		p = &part{}
		t.parts[name] = p
	}
	now := time.Now()
	if p.err == nil {
		p.since = now
		t.count(1)
	}
	p.err, t.lastFailure = err, now
	if fades && p.fade == nil {
		p.fade = time.AfterFunc(fadeAfter, func() { t.Report(name, nil) })
	} else if fades {
		p.fade.Reset(fadeAfter)
	}
	if p.loggedAt.IsZero() || now.Sub(p.loggedAt) >= logEvery {
		p.loggedAt = now
		t.logger.Warn("semel: paused by an outage", "part", name, "for", now.Sub(p.since).Round(time.Second), "error", err)
	}
}

func (t *Tracker) recovered(name string, p *part) {
	p.err = nil
	t.count(-1)
	if warned := !p.loggedAt.Before(p.since); warned {
		t.logger.Info("semel: the outage is over", "part", name, "lasted", time.Since(p.since).Round(time.Millisecond))
	}
}

func (t *Tracker) count(change int32) {
	t.failing.Add(change)
	t.observer.Observe(observe.Event{Kind: observe.Paused, Consumer: t.consumer, Count: int(change)})
}

// Err describes the parts that are failing now, or is nil.
func (t *Tracker) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(t.parts)) {
		if err := t.parts[name].err; err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

// LastFailure is when any part last failed, or zero.
func (t *Tracker) LastFailure() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lastFailure
}

// Close withdraws the outages that are still open from the observer's count.
func (t *Tracker) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.parts {
		if p.fade != nil {
			p.fade.Stop()
		}
	}
	clear(t.parts)
	if open := t.failing.Load(); open > 0 {
		t.count(-open)
	}
}
