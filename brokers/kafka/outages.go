package kafka

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/semel-go/semel/consumer"
)

// quietFailures is how many failures in a row are not yet an outage. A moved leader
// or coordinator causes a few. Slow ones are an outage after quietTime.
const quietFailures, quietTime = 6, 5 * time.Second

// outages decides what a failure means: nothing yet, an outage, or the end of the run.
type outages struct {
	in consumer.Intake
	// loginPatience is how long logins may be refused. A token's issuer or a
	// broker's directory can be down for a moment.
	loginPatience time.Duration
	stop          context.CancelCauseFunc

	mu      sync.Mutex
	failing map[task]*failures
	fatal   error
}

// A task is a part of the feed, as the engine names it, perhaps for one partition.
type task struct {
	part string
	partitionID
}

type failures struct {
	count                 int
	since, loginsFailFrom time.Time
	outage                error
}

// report takes the outcome of a task's latest try.
func (o *outages) report(t task, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err != nil:
		o.note(t, withCure(err))
	case o.failing[t] != nil:
		delete(o.failing, t)
	default:
		return
	}
	var outage error
	for other, f := range o.failing {
		if other.part == t.part && f.outage != nil {
			outage = f.outage
		}
	}
	o.in.Outage(t.part, outage)
}

func (o *outages) note(t task, err error) {
	now, f := time.Now(), o.failing[t]
	if f == nil {
		f = &failures{since: now, loginsFailFrom: now}
		o.failing[t] = f
	}
	if !refusesLogin(err) {
		f.loginsFailFrom = now
	}
	if f.count++; f.count > quietFailures || now.Sub(f.since) > quietTime {
		f.outage = fmt.Errorf("kafka: %w", err)
	}
	if o.fatal == nil && (isFatal(err) || now.Sub(f.loginsFailFrom) > o.loginPatience) {
		o.fatal = fmt.Errorf("kafka: %w", err)
		o.stop(o.fatal)
	}
}
