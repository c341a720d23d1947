// Package engine takes a consumer's messages from delivery to acknowledgement.
//
// Messages that share an ordering key wait in a lane. A lane whose head is ready waits in
// a [Queue]. Once the gate allows it, a [Worker] takes it from there, makes an attempt,
// and puts the lane back. The engine knows nothing of brokers or payloads.
package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/outage"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
)

// AbortGrace is how long handlers get to return once their context has ended, so
// that their keys are released and not left to lapse.
const AbortGrace = 2 * time.Second

var errShutdown = errors.New("consumer: the shutdown deadline has passed")

// Config is what the engine needs of consumer.Config, with the defaults filled in.
type Config struct {
	Name, System                       string
	Store                              *keys.Store
	Retry                              retry.Policy
	Timeout, Lease, ShutdownTimeout    time.Duration
	Concurrency, MaxInFlight, MaxBytes int
	// Rate is how many handlers may start in a second, or zero, and Burst how many at once.
	Rate         float64
	Burst        int
	NoOutageRule bool
	Logger       *slog.Logger
	Observer     observe.Observer
}

// An Engine is one call of consumer.Run.
type Engine struct {
	Config
	Slots   *Slots
	Outages *outage.Tracker

	// ClosedLanes, if set before Run, counts the consumer's lanes that a dead letter has closed.
	ClosedLanes func() int

	// Stopping ends when no more work may start, and Working at the shutdown deadline.
	// Handlers and store calls run under Working.
	Stopping, Working context.Context
	stop              context.CancelFunc
	abort             context.CancelCauseFunc
	failure           atomic.Pointer[error]

	// mu guards the lanes, the queues and the counts of what is held.
	mu        sync.Mutex
	lanes     map[string]*lane
	unordered map[*lane]struct{}
	sleeping  map[*lane]*time.Timer
	queues    []*Queue
	// chores has the lanes that need the store or the sink, and no handler.
	chores *Queue
	intake intake
	gate   gate
	outage outageRule

	workers                    sync.WaitGroup
	handling                   atomic.Int32
	handled, finished, letters atomic.Int64

	failureLog rate.Sometimes
}

// New returns an engine that stops when ctx ends.
func New(ctx context.Context, cfg Config) *Engine {
	e := &Engine{
		Config: cfg, Slots: newSlots(cfg.Concurrency), Outages: outage.NewTracker(cfg.Logger, cfg.Observer, cfg.Name),
		lanes: map[string]*lane{}, unordered: map[*lane]struct{}{}, sleeping: map[*lane]*time.Timer{}, failureLog: rate.Sometimes{Interval: time.Second},
	}
	e.Stopping, e.stop = context.WithCancel(ctx)
	e.Working, e.abort = context.WithCancelCause(context.WithoutCancel(ctx))
	e.chores = e.AddQueue(&Queue{Workers: cfg.MaxInFlight, Batch: 1, Work: e.doChore})
	e.outage.held = e.AddQueue(new(Queue))
	return e
}

// Run calls feed, which delivers messages until its context ends. Then it waits for the
// handlers that are still running, and returns the error that stopped the engine, if any.
func (e *Engine) Run(feed func(context.Context) error) error {
	defer e.Outages.Close()
	idle := make(chan struct{})
	var deadline sync.WaitGroup
	deadline.Go(func() {
		<-e.Stopping.Done()
		await(idle, e.ShutdownTimeout)
		e.abort(errShutdown)
	})

	if err := feed(e.Stopping); err != nil {
		e.Fail(err)
	}
	e.stop()
	e.mu.Lock()
	e.sweep()
	e.mu.Unlock()
	go func() {
		e.workers.Wait()
		close(idle)
	}()
	deadline.Wait()
	if !await(idle, AbortGrace) {
		if stuck := e.handling.Load(); stuck > 0 {
			e.Logger.Warn("semel: stopped with handlers that ignore their context; each keeps its key until it returns", "handlers", stuck)
		} else {
			<-idle
		}
	}
	if failure := e.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// after calls fn with the engine locked once d has passed, and then starts what may start.
func (e *Engine) after(d time.Duration, fn func()) *time.Timer {
	return time.AfterFunc(d, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		fn()
		e.dispatch()
	})
}

// Handled counts the messages whose handlers have run and committed.
func (e *Engine) Handled() int64 { return e.handled.Load() }

// await reports whether done was closed in time.
func await(done <-chan struct{}, limit time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}

// Fail stops the engine with err, unless it is stopping with another already.
func (e *Engine) Fail(err error) {
	e.failure.CompareAndSwap(nil, &err)
	e.stop()
}

// Observe passes an event on to the observer, under the consumer's name.
func (e *Engine) Observe(event observe.Event) {
	event.Consumer = e.Name
	e.Observer.Observe(event)
}
