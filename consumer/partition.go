package consumer

import (
	"bytes"
	"errors"
	"maps"
	"sync/atomic"

	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/engine/park"
)

// A partition is the engine's, and takes messages in place of jobs.
type partition struct {
	*engine.Partition
	intake *intake
	// flow is set under Config.Park.
	flow *park.Flow

	last          *Message
	highestOffset int64
	// entities has the latest message for each record key, where OrderBy may put those in different lanes.
	entities map[string]entity
	pruneAt  int
}

var errNoPosition = errors.New("consumer: the Source delivered a message with no Position: it must give each its own Position.Offset or Position.ID")

// Deliver filters and routes a message, identifies it, and puts it in its lane.
func (p *partition) Deliver(m Message, receipt Receipt) {
	in := p.intake
	if m.Release != nil {
		p.askForRelease(m, receipt)
		return
	}
	d := in.newDelivery(m, receipt)
	if d == nil {
		receipt.Ack()
		return
	}
	switch {
	case m.Position == Position{}:
		in.engine.Fail(errNoPosition)
	case p.flow != nil && m.Position.ID != "":
		in.engine.Fail(errNoOffsets)
	case p.last != nil && sharePosition(p.last, &d.msg):
		in.engine.Fail(engine.SharedPosition(d))
	default:
		p.last, d.Tx.Claim = &d.msg, p.mayHaveCrashed(&d.msg)
		p.orderTombstones(d)
		orderingKey := in.orderingKey(&d.msg)
		if p.flow != nil && orderingKey != "" {
			p.flow.Guard(orderingKey, &d.Job)
		}
		p.Add(orderingKey, &d.Job)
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

type entity struct {
	gone      *atomic.Bool
	tombstone bool
}

// orderTombstones keeps a tombstone between its entity's other records. It has no body for
// OrderBy to read, so it may be in another lane than they are.
func (p *partition) orderTombstones(d *delivery) {
	if p.intake.cfg.order() == nil || d.msg.RecordKey == nil {
		return
	}
	if p.entities == nil {
		p.entities = map[string]entity{}
	} else if len(p.entities) >= p.pruneAt {
		maps.DeleteFunc(p.entities, func(_ string, e entity) bool { return e.gone.Load() })
		p.pruneAt = 2*len(p.entities) + 64
	}
	if last := p.entities[string(d.msg.RecordKey)]; last.tombstone || d.msg.Tombstone() {
		d.After = last.gone
	}
	d.Gone = new(atomic.Bool)
	p.entities[string(d.msg.RecordKey)] = entity{d.Gone, d.msg.Tombstone()}
}
