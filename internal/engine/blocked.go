package engine

import (
	"time"

	"github.com/semel-go/semel/internal/attempt"
)

const (
	// A partition that has had no room for blockedAfter looks for a lane to blame.
	blockedAfter    = 5 * time.Second
	logBlockedEvery = time.Minute
)

// logBlockingLane names the lane whose backlog has taken the partition's room, if its head is failing.
func (p *Partition) logBlockingLane() {
	e := p.engine
	e.mu.Lock()
	head, behind := p.blockingHead()
	if head == nil || time.Since(p.blockedLogged) < logBlockedEvery {
		e.mu.Unlock()
		return
	}
	p.blockedLogged = time.Now()
	setback := head.setback
	e.mu.Unlock()

	cure := "mend the failure, or return retry.Permanent for it"
	if head.Guard == nil {
		cure = "mend the failure, or set Config.Park, which sets the key's backlog aside in order once one message has failed for good"
	}
	e.Logger.Warn("semel: the backlog of a failing ordering key fills the window, so the rest of its partition waits",
		"position", head.Message.String(), "behind", behind, "attempts", setback.Attempts, "error", attempt.ErrorText(setback.Err), "cure", cure)
}

// blockingHead returns the head of the longest lane that is failing, if failing lanes have most
// of what p holds. An outage is reported by itself. The caller holds the mutex.
func (p *Partition) blockingHead() (head *Job, behind int) {
	waiting := 0
	for _, l := range p.engine.lanes {
		if j := l.jobs[0]; j.partition == p && j.setback.Attempts > 0 {
			if waiting += len(l.jobs) - 1; len(l.jobs)-1 > behind {
				head, behind = j, len(l.jobs)-1
			}
		}
	}
	if p.engine.outage.declared || 2*waiting < p.held.messages {
		return nil, 0
	}
	return head, behind
}
