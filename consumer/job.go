package consumer

import (
	"time"

	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

// A job is a message on its way through the engine. One goroutine has it at a time.
type job struct {
	// What a lane looks at before it takes a job comes first, to be in one cache line.
	partition *partition
	// wait is the time to let pass before the next try.
	wait time.Duration
	// doom is set once the message is to become a dead letter.
	doom *doom
	txHistory

	receipt Receipt
	size    int

	// attempts counts the failures that were the message's own.
	attempts int
	// delays counts the busy keys and outages since it last ran.
	delays int
	// excuses counts the failures that were put down to an earlier outage.
	excuses int

	// request has no fingerprint until requestFor has been called.
	request store.Request
	origin  observe.KeyOrigin

	msg Message // the original, which no handler sees
}

// newJob identifies a message. One that has no usable key is doomed from the start.
func (e *engine) newJob(m Message, receipt Receipt, p *partition) *job {
	j := &job{msg: m, receipt: receipt, partition: p}
	j.size = j.msg.Size()

	var err error
	if j.request, j.origin, err = e.identity.Of(&j.msg); err != nil {
		j.request, j.doom = store.Request{}, &doom{ReasonNoKey, err}
	}
	j.msg.Key = j.request.Key
	j.request.Lease, j.request.Retention, j.request.Delivery = e.cfg.Lease, e.cfg.Retention, deliveryOf(&j.msg)
	if len(m.Body) <= smallBody {
		e.requestFor(j)
	}

	if j.origin == observe.KeyPosition && !j.msg.Tombstone() {
		e.positionKeyLog.Do(func() {
			e.cfg.Logger.Warn("semel: a message has no key, so its position serves as one, which catches a redelivery "+
				"but not a producer's resend; send an Idempotency-Key header, or set Config.Key", "position", j.msg.Position.String())
		})
	}
	return j
}

// A small body is quickest to read as it arrives, while it is in the processor's cache.
const smallBody = 1024

// requestFor returns j's request with its fingerprint. For a large body that waits until
// a lane needs it, so that they are read on all cores and not one by one as they arrive.
func (e *engine) requestFor(j *job) store.Request {
	if j.request.Fingerprint.Settings == 0 {
		j.request.Fingerprint = e.cfg.identity().FingerprintOf(&j.msg)
	}
	return j.request
}

// attempt returns the handler's copy of the message.
func (j *job) attempt(id store.ID, reclaimed bool) *Message {
	m := j.msg.clone()
	m.ID, m.Attempt, m.Reclaimed = id, j.attempts+1, reclaimed
	return m
}

// orderingKey returns the name of m's lane, or "" if it needs none.
func (e *engine) orderingKey(m *Message) string {
	for _, orderBy := range [...]Selector{e.cfg.OrderBy, e.info.OrderBy} {
		if orderBy == nil {
			continue
		}
		if key, err := orderBy.Select(m); err == nil {
			return key
		}
	}
	return ""
}
