package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/outboxdb"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

const (
	// publishTimeout bounds the wait for a broker that doesn't answer.
	publishTimeout = 15 * time.Second
	// gatherFor is how long lanes that are ready wait for the others of a call that is still
	// out, so that they travel together.
	gatherFor = 2 * time.Millisecond
)

var (
	errNoAnswer   = fmt.Errorf("the broker gave no acknowledgement in %v", publishTimeout)
	errUnreported = errors.New("the publisher returned with no report on the event")
)

// A sender takes the window's events to the broker.
type sender struct {
	*Table
	window     *window
	rules      Publisher
	connection Connection
	judge      judge
	// abort ends run with an error.
	abort context.CancelCauseFunc
}

// run returns nil when ctx ends, once the broker has had a moment to answer what it was sent.
func (s *sender) run(ctx context.Context) error {
	ctx, s.abort = context.WithCancelCause(ctx)
	defer s.abort(nil)
	sending, stopSending := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSending()

	var (
		calls sync.WaitGroup
		// latest is closed when the latest call has returned.
		latest = make(chan struct{})
	)
	close(latest)
	for s.awaitTurns(ctx, latest) {
		if turns := s.window.take(); len(turns) > 0 {
			returned := make(chan struct{})
			latest = returned
			calls.Go(func() {
				defer close(returned)
				s.send(sending, turns)
			})
		}
	}
	defer time.AfterFunc(parting, stopSending).Stop()
	calls.Wait()
	if cause := context.Cause(ctx); store.Unmendable(cause) {
		return cause
	}
	return nil
}

func (s *sender) awaitTurns(ctx context.Context, latest <-chan struct{}) bool {
	select {
	case <-s.window.ready:
	case <-ctx.Done():
		return false
	}
	select {
	case <-latest:
	case <-time.After(gatherFor):
	}
	return ctx.Err() == nil
}

func (s *sender) send(ctx context.Context, all []turn) {
	turns, events := all[:0], make([]Event, 0, len(all))
	for _, t := range all {
		event, err := eventIn(t.row)
		if events = append(events, event); err == nil {
			err = s.rules.Check(&events[len(events)-1])
		}
		if err != nil {
			events = events[:len(events)-1]
			s.failed(t, retry.Permanent(err), false)
			continue
		}
		turns = append(turns, t)
	}
	if len(turns) == 0 {
		return
	}

	bounded, cancel := context.WithTimeoutCause(ctx, publishTimeout, errNoAnswer)
	defer cancel()
	var stored atomic.Int64
	reported := make([]atomic.Bool, len(turns))
	settle := func(i int, err error, ofCall bool) {
		switch {
		case reported[i].Swap(true):
		case err == nil:
			stored.Add(1)
			s.judge.succeeded(turns[i])
			s.window.acknowledge(turns[i])
		case ctx.Err() == nil:
			s.failed(turns[i], err, ofCall)
		}
	}
	rest := cmp.Or(s.connection.Publish(bounded, events, func(i int, err error) { settle(i, err, false) }), errUnreported)
	for i := range turns {
		settle(i, rest, true)
	}
	if n := int(stored.Load()); n > 0 {
		s.outages.Report(partBroker, nil)
		s.observe(observe.Event{Kind: observe.OutboxSent, Count: n})
	}
}

func (s *sender) failed(t turn, err error, ofCall bool) {
	if store.Unmendable(err) {
		s.abort(err)
		return
	}
	holder, failures := s.judge.failed(t, err, ofCall, s.window.isFull())
	if holder != outboxdb.Operator {
		s.outages.ReportTry(partBroker, err)
	}
	if holder == outboxdb.Nobody {
		time.AfterFunc(backoff.After(failures), func() { s.window.again(t) })
		return
	}
	const longest = 2000
	reason := strings.ReplaceAll(cmp.Or(err.Error(), "no reason was given"), "\x00", "\uFFFD")
	reason = strings.ToValidUTF8(reason[:min(len(reason), longest)], "\uFFFD")
	s.window.stop(t, outboxdb.Hold{ID: t.row.ID, By: holder, Reason: reason})
}
