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
	// entities follows each record key, where OrderBy may put its messages in different lanes.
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

// An entity counts the unfinished among its last tombstone, and the records since that.
type entity struct{ tombstone, records *atomic.Int64 }

func (e entity) idle() bool {
	return e.records.Load() == 0 && (e.tombstone == nil || e.tombstone.Load() == 0)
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
		maps.DeleteFunc(p.entities, func(_ string, e entity) bool { return e.idle() })
		p.pruneAt = 2*len(p.entities) + 64
	}
	e := p.entities[string(d.msg.RecordKey)]
	if d.msg.Tombstone() {
		d.After, d.Gone = e.records, new(atomic.Int64)
		e = entity{tombstone: d.Gone}
	}
	if e.records == nil {
		e.records = new(atomic.Int64)
		p.entities[string(d.msg.RecordKey)] = e
	}
	if d.Gone == nil {
		d.After, d.Gone = e.tombstone, e.records
	}
	d.Gone.Add(1)
}
