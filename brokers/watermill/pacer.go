package watermill

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/store"
)

// pacerMemory is the least time for which a failure is remembered.
const pacerMemory = 10 * time.Second

// A pacer slows down a key that keeps coming back, because most subscribers
// answer a nack at once. It holds up the next delivery rather than the failed
// one, which also covers a nack that the handler or the router sends.
type pacer struct {
	active atomic.Bool // lets a healthy handler skip the lock

	mu sync.Mutex
	// Every pacerMemory, the older map is dropped and the newer takes its place.
	newer, older map[store.ID]retryWait
	swapped      time.Time
}

type retryWait struct {
	count int
	until time.Time
}

// note lengthens the wait before the call's key is tried again, and returns how
// often that has happened lately.
func (p *pacer) note(call *store.Call) int {
	id := call.Scope.ID(call.Key)
	p.mu.Lock()
	defer p.mu.Unlock()
	count := p.lookUp(id).count + 1
	if p.newer == nil {
		p.newer = map[store.ID]retryWait{}
	}
	p.newer[id] = retryWait{count, time.Now().Add(backoff.After(count))}
	p.active.Store(true)
	return count
}

// wait returns when the call's key is due, or ctx has ended.
func (p *pacer) wait(ctx context.Context, call *store.Call) {
	if !p.active.Load() {
		return
	}
	id := call.Scope.ID(call.Key)
	p.mu.Lock()
	left := time.Until(p.lookUp(id).until)
	p.mu.Unlock()
	if left > 0 {
		backoff.Sleep(ctx, left)
	}
}

func (p *pacer) lookUp(id store.ID) retryWait {
	if time.Since(p.swapped) > pacerMemory {
		p.newer, p.older, p.swapped = nil, p.newer, time.Now()
		p.active.Store(len(p.older) > 0)
	}
	if s, ok := p.newer[id]; ok {
		return s
	}
	return p.older[id]
}
