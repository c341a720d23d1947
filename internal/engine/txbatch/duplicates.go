package txbatch

import (
	"sync"
	"sync/atomic"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/keys"
)

// readSize is how many keys one read looks at.
const readSize = 512

// skipDuplicates finishes duplicates with one read, where each would have cost a transaction.
func (m *mode[T]) skipDuplicates(w *engine.Worker) {
	requests := make([]keys.Request, len(w.Jobs))
	for i, j := range w.Jobs {
		requests[i] = j.Message.Request()
	}
	answers, err := m.Store.Peek(m.Working, requests...)
	duplicates := 0
	for i, it := range itemsOf(w.Jobs) {
		switch {
		case err != nil && it.isHead():
			m.Apply(it.Job, attempt.StoreFailed(err))
		case err != nil:
		case answers[i].Settled():
			m.Apply(it.Job, attempt.Refused(answers[i]))
			duplicates++
		default:
			it.Tx.Fresh = true
		}
	}
	m.duplicates.add(duplicates, duplicates) // The rest count when they run.
}

// duplicateRate follows the share of duplicates among the latest few hundred messages.
type duplicateRate struct {
	// common reports whether reading first is likely to pay for itself.
	common atomic.Bool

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
	r.common.Store(r.duplicates*8 > r.total)
}
