package outbox

import (
	"errors"
	"sync"
	"time"

	"github.com/semel-go/semel/internal/outboxdb"
	"github.com/semel-go/semel/retry"
)

const (
	// missingFor is how long a broker must deny having a topic before its events are refused.
	missingFor = 10 * time.Second
	// failingFor is how long an event fails on its own before it is set aside.
	failingFor = 5 * time.Second
	// outageLanes failing lanes look like an outage. So that a few bad events with many behind
	// them can't stop all others, it takes fullOutageLanes when they have filled the window.
	outageLanes, fullOutageLanes = 3, 64
	rememberedTopics             = 1024
)

// A judge tells a bad event from a broker's outage. An outage is waited out in the window. An
// event that the broker refuses is held for an operator. One that keeps failing on its own is set
// aside with its lane, where an operator can see it, and the relay comes back to it by itself.
type judge struct {
	mu sync.Mutex
	// successes counts acknowledgements, and failing the lanes that have trouble.
	successes uint64
	failing   int
	// missing has topics whose events need not wait again to be refused.
	missing map[string]bool
}

// A trouble is the failures in a row of one event.
type trouble struct {
	failures            int
	since, missingSince time.Time
	// successes is the judge's count at the last failure.
	successes uint64
}

func (j *judge) succeeded(t turn) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.successes++
	j.endTrouble(t.lane)
	delete(j.missing, t.row.Topic)
}

func (j *judge) endTrouble(l *lane) {
	if l.trouble != nil {
		l.trouble = nil
		j.failing--
	}
}

// failed returns who is to hold the event, or nobody if it is to be sent again. ofCall marks the
// error of a whole call, which says nothing of any one event.
func (j *judge) failed(t turn, err error, ofCall, windowFull bool) (holder outboxdb.Holder, failures int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if t.lane.trouble == nil {
		t.lane.trouble = &trouble{since: time.Now(), successes: j.successes}
		j.failing++
	}
	tr := t.lane.trouble
	alone := j.successes > tr.successes || j.failing < outageLanes || windowFull && j.failing < fullOutageLanes
	tr.failures, tr.successes = tr.failures+1, j.successes

	// A full window may be one topic's trouble, with healthy events behind it that were never tried.
	inTheWay := windowFull && !ofCall && (t.row.HeldBefore || time.Since(tr.since) >= publishTimeout)

	noTopic := errors.Is(err, ErrNoTopic)
	if !noTopic {
		tr.missingSince = time.Time{}
	}
	switch {
	case retry.IsPermanent(err), noTopic && j.staysMissing(t.row.Topic, tr):
		holder = outboxdb.Operator
	case !noTopic && (inTheWay || alone && (t.row.HeldBefore || time.Since(tr.since) >= failingFor)):
		holder = outboxdb.Relay
	default:
		return outboxdb.Nobody, tr.failures
	}
	j.endTrouble(t.lane)
	return holder, tr.failures
}

func (j *judge) staysMissing(topic string, tr *trouble) bool {
	if tr.missingSince.IsZero() {
		tr.missingSince = time.Now()
	}
	if !j.missing[topic] && time.Since(tr.missingSince) >= missingFor {
		if j.missing == nil || len(j.missing) >= rememberedTopics {
			j.missing = map[string]bool{}
		}
		j.missing[topic] = true
	}
	return j.missing[topic]
}
