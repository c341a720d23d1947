package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/outboxdb"
	"github.com/semel-go/semel/observe"
)

// The parts whose outages are tracked.
const (
	partDatabase = "outbox database"
	partBroker   = "outbox broker"
)

// Run sends committed events through publisher until ctx ends, and then returns nil. Call it in
// every instance: one at a time is the relay, and the others stand by to take over.
//
// It waits out an outage of the broker or the database, also at its start. It returns early only
// for a mistake in the publisher's configuration, or a failure that no retry can mend.
func (t *Table) Run(ctx context.Context, publisher Publisher) error {
	if publisher == nil {
		return errors.New("outbox: the publisher is nil")
	}
	if !t.publisher.CompareAndSwap(nil, &publisher) {
		return errors.New("outbox: Run is already running; a second broker needs an outbox with another Options.Table")
	}
	defer t.publisher.Store(nil)
	connection, err := publisher.Open(ctx)
	if err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	defer connection.Close()
	defer t.outages.Close()
	defer (*keys.Store)(t.store).OnCommit(t.alarm.noteCommit)()

	ctx, stop := context.WithCancel(ctx)
	var measuring sync.WaitGroup
	defer measuring.Wait()
	defer stop()
	if _, unobserved := t.options.Observer.(observe.Nop); !unobserved {
		measuring.Go(func() { t.measure(ctx) })
	}

	role := t.role()
	role.OnStandBy = func(_ string, err error) { t.outages.Report(partDatabase, err) }
	return t.failed("relay", role.Run(ctx, func(owning context.Context) error {
		t.options.Logger.Info("semel: this instance relays the outbox")
		defer func() {
			if ctx.Err() == nil { // The broker is no concern of an instance that stands by.
				t.outages.Report(partBroker, nil)
			}
		}()
		for tries := 1; ; tries++ {
			err := newRelay(t, publisher, connection).run(owning)
			if !errors.Is(err, outboxdb.ErrStale) || !backoff.Sleep(owning, backoff.After(tries)) {
				return err
			}
		}
	}))
}

// Health is nil unless the database or the broker is holding this instance's relay up. It makes
// no call. [Table.Status] tells of refused events.
func (t *Table) Health() error { return t.outages.Err() }

// measure reports the backlog from every instance, as the relay may be the one that is stuck.
func (t *Table) measure(ctx context.Context) {
	const (
		every = 5 * time.Second
		// restFactor keeps the count of a large backlog to a small share of the database's time.
		restFactor = 50
		longest    = time.Minute
	)
	for {
		start := time.Now()
		bounded, cancel := context.WithTimeout(ctx, callTimeout)
		backlog, err := t.db.Measure(bounded)
		cancel()
		if err == nil {
			t.observe(observe.Event{Kind: observe.OutboxBacklog, Count: backlog.Rows, Duration: backlog.Oldest})
			t.observe(observe.Event{Kind: observe.OutboxRefused, Count: backlog.Refused})
		}
		if !backoff.Sleep(ctx, min(max(every, restFactor*time.Since(start)), longest)) {
			return
		}
	}
}

func (t *Table) observe(event observe.Event) {
	event.Consumer = t.db.Name()
	t.options.Observer.Observe(event)
}
