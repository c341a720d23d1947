package consumertest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/retry"
)

var (
	// ErrInjected is the error of a run that [Harness.Fail] made fail.
	ErrInjected = errors.New("consumertest: injected failure")
	// ErrCrashed is the error of the run after which [Harness.Crash] ended the process.
	ErrCrashed = errors.New("consumertest: crashed before the commit")
)

// Deliver publishes the messages, and returns once each is acknowledged. They run
// in turn unless Config.OrderBy says otherwise. A message that is delivered again
// is a producer's resend, unless it has a Position.
//
// The error, as in the other methods, is what ended the consumer early: a wrong
// Config, [consumer.Halt], the context, or a message that never settles.
func (h *Harness) Deliver(ctx context.Context, messages ...consumer.Message) (Report, error) {
	s := h.newSession()
	return s.finish(s.consume(ctx, h.publish(membroker.New(), messages...), hooks{}))
}

// Replay delivers dead letters again, as an operator would after mending the cause.
func (h *Harness) Replay(ctx context.Context, letters ...*consumer.Letter) (Report, error) {
	s, broker := h.newSession(), membroker.New()
	for _, letter := range letters {
		broker.Replay(letter)
	}
	return s.finish(s.consume(ctx, broker, hooks{}))
}

// Fail delivers m, and turns the handler's first successes, that many, into
// [ErrInjected]: the effect happened, and its confirmation was lost.
func (h *Harness) Fail(ctx context.Context, m consumer.Message, times int) (Report, error) {
	s := h.newSession()
	var failures atomic.Int64
	return s.finish(s.consume(ctx, h.publish(membroker.New(), m), hooks{succeeded: func(func()) error {
		if failures.Add(1) <= int64(times) {
			return ErrInjected
		}
		return nil
	}}))
}

// Crash delivers m, ends the process once the handler has succeeded and before its
// key is committed, and lets a new process take the redelivery. Under a lease the
// effect has then happened, and the handler runs again with Reclaimed set. In a
// transaction the first run's writes are rolled back.
func (h *Harness) Crash(ctx context.Context, m consumer.Message) (Report, error) {
	s, broker := h.newSession(), h.publish(membroker.New(), m)
	var crashed atomic.Bool
	err := s.consume(ctx, broker, hooks{succeeded: func(crash func()) error {
		crashed.Store(true)
		crash()
		return ErrCrashed
	}})
	if !crashed.Load() {
		return s.finish(errors.Join(err, errors.New("consumertest: no crash took place, because the handler never succeeded or never ran")))
	}
	if h.outliveLease != nil {
		h.outliveLease()
	}
	return s.finish(s.consume(ctx, broker, hooks{}))
}

// Outage delivers the messages while something that the handler needs is down. It calls
// setDown with true, and with false once the consumer has paused, which takes about a second.
// A handler that rides the outage out leaves no letter. Messages are in one lane if they have
// the same RecordKey, unless Config.OrderBy says otherwise.
func (h *Harness) Outage(ctx context.Context, setDown func(down bool), messages ...consumer.Message) (Report, error) {
	s, restore := h.newSession(), sync.OnceFunc(func() { setDown(false) })
	setDown(true)
	defer restore()
	return s.finish(s.consume(ctx, h.publish(membroker.New(), messages...), hooks{restore: restore}))
}

// Race gives a copy of m to each of two consumers at the same moment. Under a
// lease, the handler starts only once the other copy has asked for the key too.
func (h *Harness) Race(ctx context.Context, m consumer.Message) (Report, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	const copies = 2
	s, started, asked := h.newSession(), newGate(copies), newGate(copies)

	var wg sync.WaitGroup
	for range copies {
		broker, hooks := h.publish(membroker.New(), m), hooks{opened: started.pass}
		if h.outliveLease != nil {
			hooks.starting, hooks.answered = asked.pass, asked.arrive
		}
		wg.Go(func() {
			if err := s.consume(ctx, broker, hooks); err != nil {
				cancel(err)
			}
		})
	}
	wg.Wait()
	return s.finish(context.Cause(ctx))
}

// publish gives each message a position of its own, whichever broker it is on.
func (h *Harness) publish(broker *membroker.Broker, messages ...consumer.Message) *membroker.Broker {
	for _, m := range messages {
		if h.published++; m.Position.Stream == "" {
			m.Position.Stream, m.Position.Offset, m.Position.Time = "consumertest", h.published, time.Now()
		}
		broker.Publish(m)
	}
	return broker
}

// A gate opens at a number of arrivals.
type gate struct {
	missing atomic.Int64
	open    chan struct{}
}

func newGate(arrivals int64) *gate {
	g := &gate{open: make(chan struct{})}
	g.missing.Store(arrivals)
	return g
}

func (g *gate) arrive() {
	if g.missing.Add(-1) == 0 {
		close(g.open)
	}
}

func (g *gate) pass(ctx context.Context) {
	g.arrive()
	select {
	case <-g.open:
	case <-ctx.Done():
	}
}

// hurried is err with any wait that it asks for cut short.
func hurried(err error) error {
	switch _, waits := retry.Wait(err); {
	case errors.Is(err, ErrCrashed):
		return retry.Snooze(time.Hour) // A crash spends no attempt, and the consumer is stopping.
	case !waits || retry.IsPermanent(err):
		return err
	case retry.IsSnooze(err):
		return retry.Snooze(shortWait)
	}
	return retry.After(err, shortWait)
}
