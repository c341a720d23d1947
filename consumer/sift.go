package consumer

import (
	"sync"

	"github.com/semel-go/semel/store"
)

// siftDepth is how far down a lane one read looks.
const siftDepth = 256

// sift finishes the duplicates at the front of a lane with one read, which other
// lanes share, where each would have cost a transaction.
func (m *txMode[T]) sift(l *lane, head *job) *job {
	jobs := m.follow(l, head, []*job{head}, siftDepth)
	requests := make([]store.Request, len(jobs))
	for i, j := range jobs {
		requests[i] = m.requestFor(j)
	}
	answers, err := m.store.Peek(head.partition.working, requests...)
	if err != nil {
		return m.storeFailed(m.resume(l, jobs), err)
	}
	fresh := jobs[:0]
	for i, j := range jobs {
		if settled(&answers[i]) {
			m.refused(j, &answers[i])
		} else {
			j.sifted, fresh = true, append(fresh, j)
		}
	}
	m.duplicates.add(len(jobs)-len(fresh), len(jobs)-len(fresh)) // The rest count when they run.
	return m.resume(l, fresh)
}

// duplicateRate follows the share of duplicates among the latest few hundred messages.
type duplicateRate struct {
	mu                sync.Mutex
	duplicates, total int
}

func (r *duplicateRate) add(duplicates, total int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.duplicates, r.total = r.duplicates+duplicates, r.total+total
	for r.total > 512 {
		r.duplicates, r.total = r.duplicates/2, r.total/2
	}
}

// common reports whether reading first is likely to pay for itself.
func (r *duplicateRate) common() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.duplicates*8 > r.total
}
