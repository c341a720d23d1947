package txbatch

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/engine"
)

const (
	// A few full batches at once keep a database busy, and more only contend. So shared
	// transactions start with this many, and double it whenever one is slow.
	fewBatches = 4
	slowBatch  = 100 * time.Millisecond
	// Sharing stays reduced for this many times as long as the transaction that was lost,
	// which keeps such losses to a small part of the time.
	reducedFor = 20
)

// sharing is how far transactions are shared.
type sharing int

const (
	fullSharing sharing = iota
	// oneBatch has one shared transaction open at a time, which can't deadlock with another of ours.
	oneBatch
	// noSharing gives each message its own transaction.
	noSharing
)

// A sizer sets how many shared transactions are open, and how large they are.
type sizer struct {
	engine          *engine.Engine
	queue           *engine.Queue
	batch, mostOpen int
	// reducedAt is when sharing was last reduced.
	reducedAt atomic.Pointer[time.Time]

	mu      sync.Mutex
	open    int
	sharing sharing
	until   time.Time
}

// watch times a batch, until the returned function is called.
func (s *sizer) watch() (stop func()) {
	start := time.Now()
	slow := time.AfterFunc(slowBatch, func() {
		s.change(func() {
			if s.sharing == fullSharing {
				s.open = min(2*s.open, s.mostOpen)
			} else if !s.reducedSince(start) {
				s.sharing = noSharing // Slow handlers gain more from running at once.
			}
		})
	})
	return func() {
		quick := slow.Stop()
		s.change(func() {
			if quick && s.open > fewBatches {
				s.open--
			}
			if start.After(s.until) {
				s.sharing = fullSharing
			}
		})
	}
}

// reduce shares less for a while, as a transaction that began at start was lost. One that
// began after the last reduction shows that this wasn't enough.
func (s *sizer) reduce(start time.Time, least sharing) {
	s.change(func() {
		now := time.Now()
		if !s.reducedSince(start) {
			s.sharing = min(s.sharing+1, noSharing)
			s.reducedAt.Store(&now)
		}
		s.sharing, s.open = max(s.sharing, least), min(s.open, fewBatches)
		if until := now.Add(reducedFor * min(now.Sub(start), longEnough)); until.After(s.until) {
			s.until = until
		}
	})
}

func (s *sizer) reducedSince(start time.Time) bool {
	at := s.reducedAt.Load()
	return at != nil && at.After(start)
}

func (s *sizer) change(update func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	open, sharing := s.open, s.sharing
	switch update(); {
	case open == s.open && sharing == s.sharing:
	case s.sharing == fullSharing:
		s.engine.Resize(s.queue, s.open, s.batch)
	case s.sharing == oneBatch:
		s.engine.Resize(s.queue, 1, s.batch)
	default:
		s.engine.Resize(s.queue, s.mostOpen, 1)
	}
}
