package consumer

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/engine/park"
	"github.com/semel-go/semel/observe"
)

// An intake identifies what a feed delivers, and hands it to the engine.
type intake struct {
	cfg    Config
	engine *engine.Engine
	router *router
	// lanes is nil if the Source can't list its letters.
	lanes *park.Lanes
	// crashedBefore is when this instance learned that another had died, or zero.
	crashedBefore time.Time
	// keysOnly is identity without the fingerprint, which is made later.
	identity, keysOnly *Identity
	brokerOrder        Selector

	standBy        atomic.Pointer[string]
	backlog        atomic.Int64
	released       atomic.Int64
	positionKeyLog sync.Once
}

func (in *intake) Assign() Partition {
	p := &partition{Partition: in.engine.Assign(), intake: in}
	if in.cfg.Park {
		p.flow = in.lanes.NewFlow()
	}
	return p
}

func (in *intake) Outage(part string, err error) { in.engine.Outages.Report(part, err) }

func (in *intake) Lost(count int, err error) {
	in.cfg.Logger.Error("semel: the broker dropped messages before they were handled", "messages", count, "error", err)
	in.engine.Observe(observe.Event{Kind: observe.Lost, Count: count})
}

func (in *intake) StandBy(reason string) { in.standBy.Store(&reason) }

func (in *intake) Backlog(messages int64) { in.backlog.Store(messages) }

// A small body is quickest to fingerprint as it arrives, while it is in the processor's cache.
// Large ones wait for their workers, so that they are read on all cores.
const smallBody = 1024

// newDelivery filters, routes and identifies a message. It returns nil for one that nothing handles.
func (in *intake) newDelivery(m Message, receipt Receipt) *delivery {
	d := &delivery{Receipt: receipt, intake: in, msg: m}
	mode, err := in.route(&d.msg)
	if mode == nil && err == nil {
		in.engine.Observe(observe.Event{Kind: observe.Message, Outcome: observe.Filtered})
		return nil
	}
	if d.Job = (engine.Job{Message: d, Mode: mode, Size: d.msg.Size()}); err != nil {
		d.Letter = &engine.Letter{Reason: engine.ReasonNoRoute, Err: err}
	}
	in.identify(d)
	return d
}

// route returns the mode that handles m, or nil if nothing does.
func (in *intake) route(m *Message) (mode engine.Mode, err error) {
	if in.cfg.Filter != nil {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("Config.Filter panicked: %v", cause)
			}
		}()
		if !in.cfg.Filter(m) {
			return nil, nil
		}
	}
	return in.router.modeFor(m)
}

// identify gives d its key. One that has none is a dead letter from the start.
func (in *intake) identify(d *delivery) {
	var err error
	if d.request, d.Origin, err = in.keysOnly.Of(&d.msg); err != nil && d.Letter == nil {
		d.Letter = &engine.Letter{Reason: engine.ReasonNoKey, Err: err}
	}
	d.msg.Key = d.request.Key
	d.request.Lease, d.request.Retention, d.request.Delivery = in.cfg.Lease, in.cfg.Retention, deliveryOf(&d.msg)
	if len(d.msg.Body) <= smallBody {
		d.Request()
	}

	if d.Origin == observe.KeyPosition && !d.msg.Tombstone() {
		in.positionKeyLog.Do(func() {
			in.cfg.Logger.Warn("semel: a message has no key, so its position serves as one, which catches a redelivery "+
				"but not a producer's resend; "+keyAdvice(&d.msg), "position", d.String())
		})
	}
}

// orderingKey returns the name of m's lane, or "" if it needs none.
func (in *intake) orderingKey(m *Message) string {
	for _, orderBy := range [...]Selector{in.cfg.OrderBy, in.brokerOrder} {
		if orderBy == nil {
			continue
		}
		if key, err := orderBy.Select(m); err == nil {
			return key
		}
	}
	return ""
}
