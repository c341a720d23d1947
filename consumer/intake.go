package consumer

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/observe"
)

// An intake identifies what a feed delivers, and hands it to the engine.
type intake struct {
	cfg    Config
	engine *engine.Engine
	mode   engine.Mode
	// keysOnly is identity without the fingerprint, which is made later.
	identity, keysOnly *Identity
	brokerOrder        Selector

	standBy        atomic.Pointer[string]
	backlog        atomic.Int64
	positionKeyLog sync.Once
}

func (in *intake) Assign() Partition { return &partition{Partition: in.engine.Assign(), intake: in} }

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

// identify makes a delivery of a message. One that has no usable key is a dead letter from the start.
func (in *intake) identify(m Message, receipt Receipt) *delivery {
	d := &delivery{Receipt: receipt, intake: in, msg: m}
	d.Job = engine.Job{Message: d, Mode: in.mode, Size: d.msg.Size()}

	var err error
	if d.request, d.Origin, err = in.keysOnly.Of(&d.msg); err != nil {
		d.Letter = &engine.Letter{Reason: engine.ReasonNoKey, Err: err}
	}
	d.msg.Key = d.request.Key
	d.request.Lease, d.request.Retention, d.request.Delivery = in.cfg.Lease, in.cfg.Retention, deliveryOf(&d.msg)
	if len(m.Body) <= smallBody {
		d.Request()
	}

	if d.Origin == observe.KeyPosition && !d.msg.Tombstone() {
		in.positionKeyLog.Do(func() {
			in.cfg.Logger.Warn("semel: a message has no key, so its position serves as one, which catches a redelivery "+
				"but not a producer's resend; "+keyAdvice(&d.msg), "position", d.String())
		})
	}
	return d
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

// A partition is the engine's, with a door for messages.
type partition struct {
	*engine.Partition
	intake *intake
	last   *Message
}

var errNoPosition = errors.New("consumer: the Source delivered a message with no Position: it must give each its own Position.Offset or Position.ID")

func (p *partition) Deliver(m Message, receipt Receipt) {
	d := p.intake.identify(m, receipt)
	switch {
	case m.Position == Position{}:
		p.intake.engine.Fail(errNoPosition)
	case p.last != nil && sharePosition(p.last, &d.msg):
		p.intake.engine.Fail(engine.SharedPosition(d))
	default:
		p.last = &d.msg
		p.Add(p.intake.orderingKey(&d.msg), &d.Job)
	}
}

// sharePosition reports whether b has a's position, and can't be taken for a redelivery of it.
func sharePosition(a, b *Message) bool {
	if a.Position != b.Position || a.Replays != b.Replays {
		return false
	}
	vague := b.Position == Position{Stream: b.Position.Stream, Partition: b.Position.Partition}
	return vague || a.Key != b.Key || !bytes.Equal(a.Body, b.Body) || !bytes.Equal(a.RecordKey, b.RecordKey)
}
