package keys

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/semel-go/semel/observe"
)

// purgeBatch keeps each delete short, so that a claim never waits long for one.
const purgeBatch = 2000

// Purge deletes the records whose retention has passed, and returns how many.
func (s *Store) Purge(ctx context.Context) (int, error) {
	total := 0
	for {
		callCtx, cancel := context.WithTimeout(ctx, callTimeout)
		purged, err := s.driver.Purge(callCtx, recordMark, purgeBatch)
		cancel()
		total += purged.Count
		if err != nil {
			return total, fmt.Errorf("store: purge: %w", err)
		}
		s.options.Observer.Observe(observe.Event{Kind: observe.Purge, Count: purged.Count, Duration: purged.Lag})
		if purged.Count < purgeBatch {
			return total, nil
		}
		if ctx.Err() != nil {
			return total, fmt.Errorf("store: purge: %w", context.Cause(ctx))
		}
	}
}

// A purger runs Purge on a timer. It has no goroutine in between.
type purger struct {
	mu      sync.Mutex
	timer   *time.Timer
	running sync.WaitGroup
}

func (p *purger) start(s *Store) {
	if every := s.options.PurgeEvery; every > 0 {
		// Soon, for the sake of short-lived processes, and not in step with other instances.
		p.schedule(s, every/20+rand.N(every/10+1))
	}
}

func (p *purger) schedule(s *Store, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.closed.Err() != nil {
		return
	}
	p.running.Add(1)
	p.timer = time.AfterFunc(wait, func() {
		defer p.running.Done()
		if _, err := s.Purge(s.closed); err != nil && s.closed.Err() == nil {
			s.options.Logger.Warn("semel: purging failed, and will be tried again", "error", err)
		}
		p.schedule(s, s.options.PurgeEvery)
	})
}

// stop waits for a purge that is under way. The store is closed by then.
func (p *purger) stop() {
	p.mu.Lock()
	if p.timer != nil && p.timer.Stop() {
		p.running.Done()
	}
	p.mu.Unlock()
	p.running.Wait()
}
