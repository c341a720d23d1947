package consumer

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/status"
	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

const (
	// firstReportAfter lets a feed learn its backlog, and spares the store a run that ends at once.
	firstReportAfter = 500 * time.Millisecond
	// leaveTimeout is short, as a shutdown shouldn't wait for a store that is down.
	leaveTimeout = time.Second
)

// A reporter tells the observer and the store what an instance is doing.
type reporter struct {
	*intake
	// gauges has what the observer was last told.
	gauges   gauges
	finished int64
	lookedAt time.Time
}

type gauges struct{ unfinished, retrying, paused int }

// report runs until ctx ends. The store is written by a goroutine of its own, so that
// the metrics go on when the store is what holds the consumer up.
func (in *intake) report(ctx context.Context) {
	latest := make(chan status.Report, 1)
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() { in.writeReports(ctx, latest) })

	r := reporter{intake: in, lookedAt: time.Now()}
	defer r.observe(&status.Report{})
	for wait := firstReportAfter; backoff.Sleep(ctx, wait); wait = status.Every {
		report := r.look()
		r.observe(&report)
		select {
		case <-latest:
		default:
		}
		latest <- report
	}
}

func (in *intake) writeReports(ctx context.Context, latest <-chan status.Report) {
	writer := status.NewWriter((*store.Store)(in.engine.Store), in.cfg.Name)
	for {
		select {
		case report := <-latest:
			_ = writer.Write(ctx, report) // The store reports its own outage, and the next report replaces this one.
		case <-ctx.Done():
			leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
			defer cancel()
			_ = writer.Leave(leaving) // Otherwise it shows as gone for a while.
			return
		}
	}
}

func (r *reporter) look() status.Report {
	now, snapshot := time.Now(), r.engine.Snapshot(status.MaxFailing)
	report := status.Report{
		Instance: r.engine.Store.Instance(), Broker: r.engine.System, Waiting: r.backlog.Load(), Held: snapshot.Held,
		Retrying: snapshot.Retrying, Parked: snapshot.ClosedLanes,
		PerSecond: float64(snapshot.Finished-r.finished) / now.Sub(r.lookedAt).Seconds(), Finished: snapshot.Finished, Letters: snapshot.Letters,
	}
	r.finished, r.lookedAt = snapshot.Finished, now
	report.State, report.Why = r.state(snapshot.Paused)
	if snapshot.Oldest != nil {
		report.Oldest = new(describe(snapshot.Oldest))
	}
	for i := range snapshot.Failing {
		report.Failing = append(report.Failing, describe(&snapshot.Failing[i]))
	}
	return report
}

func (r *reporter) state(paused string) (state status.State, why string) {
	outage, standBy := errors.Join(r.engine.Store.Health().Err, r.engine.Outages.Err()), r.standBy.Load()
	switch {
	case r.engine.Stopping.Err() != nil:
		return status.Stopping, ""
	case paused != "":
		return status.Paused, paused
	case outage != nil:
		return status.Outage, brief(outage.Error())
	case standBy != nil && *standBy != "":
		return status.StandingBy, *standBy
	}
	return status.Running, ""
}

// brief keeps a report small.
func brief(s string) string {
	const longest = 500
	return text.Short(strings.ToValidUTF8(s, "\uFFFD"), longest)
}

// describe reads only what a message has had since its arrival, as a worker may have it.
func describe(u *engine.Unfinished) status.Message {
	m := status.Message{Position: brief(u.Message.String()), Seconds: time.Since(u.Arrived).Seconds(), Attempts: u.Attempts, Behind: u.Behind}
	if u.Err != nil {
		m.Error = brief(attempt.ErrorText(u.Err))
	}
	if d, ok := u.Message.(*delivery); ok {
		m.Topic, m.Key, m.Lane = brief(d.msg.Topic), brief(d.request.Key), brief(u.Lane)
		if d.request.Key != "" {
			m.Record = d.request.Scope.ID(d.request.Key).String()
		}
	}
	return m
}

// observe sends changes, so that the runs of one name in a process add up.
func (r *reporter) observe(report *status.Report) {
	now := gauges{unfinished: int(report.Waiting) + report.Held, retrying: report.Retrying}
	if report.State == status.Paused {
		now.paused = 1
	}
	var oldest time.Duration
	if report.Oldest != nil {
		oldest = time.Duration(report.Oldest.Seconds * float64(time.Second))
	}
	r.engine.Observe(observe.Event{Kind: observe.Lag, Count: now.unfinished - r.gauges.unfinished, Duration: oldest})
	r.engine.Observe(observe.Event{Kind: observe.LanesRetrying, Count: now.retrying - r.gauges.retrying})
	r.engine.Observe(observe.Event{Kind: observe.LanesParked, Count: report.Parked})
	r.engine.Observe(observe.Event{Kind: observe.PausedByOperator, Count: now.paused - r.gauges.paused})
	r.gauges = now
}
