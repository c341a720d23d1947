package consumertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// maxRuns ends a test whose message would be snoozed or retried for ever.
const maxRuns = 1000

// A session is one call of a Harness, and gathers its report. It is its
// consumers' dead-letter sink.
type session struct {
	*Harness

	mu     sync.Mutex
	report Report
	runs   map[store.ID]int
}

// hooks are where a scenario steps in. Each may be nil.
type hooks struct {
	// opened runs when the consumer has passed its checks, and starting before each run.
	opened, starting func(context.Context)
	// answered runs at each outcome for a message, such as a busy key.
	answered func()
	// restore ends the outage that a scenario plays.
	restore func()
	// succeeded runs after a handler that returned nil, and gives the run's error.
	succeeded func(crash func()) error
}

func (h *Harness) newSession() *session { return &session{Harness: h, runs: map[store.ID]int{}} }

func (s *session) finish(err error) (Report, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var unread error
	s.report.Events, unread = s.events.committed()
	return s.report, errors.Join(err, unread)
}

var errSettled = errors.New("every message is acknowledged")

// consume runs one consumer until the broker has nothing left for it.
func (s *session) consume(ctx context.Context, broker *membroker.Broker, on hooks) error {
	running, stop := context.WithCancelCause(s.events.watch(ctx))
	var process instance
	crash := func() { stop(errors.Join(ErrCrashed, process.exit())) }
	process = s.start(func(messages []*consumer.Message, handle func() error) (err error) {
		if on.starting != nil {
			on.starting(running)
		}
		messages = slices.Clone(messages) // The handler may rearrange its batch.
		defer func() {
			if cause := recover(); cause != nil {
				s.note(messages, fmt.Errorf("the handler panicked: %v", cause), stop)
				panic(cause)
			}
		}()
		if err = handle(); err == nil && on.succeeded != nil {
			err = on.succeeded(crash)
		}
		runs := s.note(messages, err, stop)
		switch {
		case on.restore == nil && retry.IsOutage(err) && !retry.IsPermanent(err):
			return retry.Snooze(shortWait) // It spends no attempt either, and waits for no probe.
		case on.restore != nil && runs == maxRuns/2: // A handler that snoozes never pauses its consumer.
			on.restore()
		}
		return hurried(err)
	})

	var waiting sync.WaitGroup
	source := watchedSource{broker, func() {
		if on.opened != nil {
			on.opened(running)
		}
		waiting.Go(func() {
			if broker.Wait(running) == nil {
				stop(errSettled)
			}
		})
	}}
	config := s.config
	config.DeadLetter, config.Observer = s, watcher{config.Observer, s, on}
	if on.restore == nil {
		if config.NoOutageRule = true; config.OrderBy == nil {
			config.OrderBy = consumer.ByPartition
		}
	}
	err := consumer.Run(running, config, source, process.handler)
	if cause := context.Cause(running); err == nil && !errors.Is(cause, errSettled) {
		err = cause
	}
	stop(nil)
	waiting.Wait()
	return errors.Join(err, process.exit())
}

// note adds a run to the report, and returns how many its last message has had.
func (s *session) note(messages []*consumer.Message, err error, stop func(error)) (runs int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range messages {
		s.report.Runs = append(s.report.Runs, Run{m, err})
		if s.runs[m.ID]++; s.runs[m.ID] == maxRuns && err != nil {
			stop(fmt.Errorf("consumertest: key %q has not settled after %d runs: %w", m.Key, maxRuns, err))
		}
		runs = s.runs[m.ID]
	}
	return runs
}

// Put implements [consumer.Sink].
func (s *session) Put(ctx context.Context, letter *consumer.Letter) error {
	if own := s.config.DeadLetter; own != nil {
		if err := own.Put(ctx, letter); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report.Letters = append(s.report.Letters, letter)
	return nil
}

// A watcher passes events on to the user's observer, and counts duplicates.
type watcher struct {
	observe.Observer
	session *session
	hooks
}

func (w watcher) Observe(event observe.Event) {
	w.Observer.Observe(event)
	if event.Outcome == observe.Duplicate {
		w.session.mu.Lock()
		w.session.report.Duplicates++
		w.session.mu.Unlock()
	}
	if event.Kind == observe.Paused && event.Count > 0 && w.restore != nil {
		w.session.mu.Lock()
		w.session.report.Paused = true
		w.session.mu.Unlock()
		w.restore()
	}
	if event.Kind == observe.Message && w.answered != nil {
		w.answered()
	}
}

// A watchedSource says when it is opened.
type watchedSource struct {
	consumer.Source
	opened func()
}

func (w watchedSource) Open(ctx context.Context, subscription consumer.Subscription) (consumer.Feed, error) {
	w.opened()
	return w.Source.Open(ctx, subscription)
}
