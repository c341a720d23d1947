package consumer

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/store"
)

// txMode gathers the lanes' jobs into transactions. It starts one at once while
// a worker is free, and lets lanes queue up while none is.
type txMode[T any] struct {
	*engine
	txs    *store.TxStore[T]
	handle func(context.Context, T, []*Message) error
	// together is whether handle takes a transaction's messages in one call.
	together bool
	workers  *workers
	// mostOpen is how many transactions may be open at once.
	mostOpen int

	habit      habit
	duplicates duplicateRate
	// slowest is the longest that a handler has taken in a transaction that committed.
	slowest atomic.Int64

	queueMu sync.Mutex
	queue   []*turn
	// working counts the goroutines that run batches, up to allowed.
	working, allowed int
}

const (
	// A few full batches at once keep a database busy, and more only contend. So
	// shared transactions start with this many, and double it whenever one is slow.
	fewBatches = 4
	slowBatch  = 100 * time.Millisecond
)

func newTxMode[T any](e *engine, txs *store.TxStore[T], together bool, handle func(context.Context, T, []*Message) error) *txMode[T] {
	return &txMode[T]{
		engine: e, txs: txs, handle: handle, together: together,
		workers: newWorkers(e.cfg.Concurrency), mostOpen: min(e.cfg.Concurrency, txs.MaxOpen()),
	}
}

// txHistory is what transactions have found out about a job.
type txHistory struct {
	// sifted marks a job that a read has shown not to be a duplicate.
	sifted bool
	// solo marks a job that must have a transaction to itself.
	solo bool
	// inTurn marks a job whose handler must not run beside another in its transaction.
	inTurn bool
	// slow marks a job whose handler outlasted the server's patience.
	slow bool
	// troubles counts the deadlocks and the like that it met in a row, by itself.
	troubles int
	// unjudged is a setback that it met by itself, in its latest turn.
	unjudged *setback
}

// A turn is a lane's share of one batch.
type turn struct {
	lane *lane
	// jobs[:finished] are finished, and jobs[limit:] have to wait for another turn.
	jobs            []*job
	finished, limit int
	over            chan struct{}
}

// A seat is one job of a turn, as a member of a transaction.
type seat struct {
	*job
	turn  *turn
	index int
}

func (s seat) isHead() bool { return s.index == s.turn.finished }

// leave takes the seat's job, and those behind it in its lane, out of the batch.
func (s seat) leave() { s.turn.limit = min(s.turn.limit, s.index) }

func (s seat) hasLeft() bool { return s.index >= s.turn.limit }

func (m *txMode[T]) advance(l *lane, head *job) *job {
	if head.unjudged != nil {
		return m.judge(head)
	}
	if !head.sifted && m.duplicates.common() {
		return m.sift(l, head)
	}
	t := &turn{lane: l, jobs: []*job{head}, over: make(chan struct{})}
	m.queueMu.Lock()
	m.queue = append(m.queue, t)
	m.hire(1)
	m.queueMu.Unlock()

	select {
	case <-t.over:
	case <-head.partition.stopping.Done():
		if !m.withdraw(t) {
			<-t.over
		}
	}
	if head = m.resume(l, t.jobs[t.finished:]); head != nil && head.unjudged != nil {
		return m.judge(head)
	}
	return head
}

// resume makes the first of the jobs the lane's head, and puts back the others.
func (e *engine) resume(l *lane, unfinished []*job) *job {
	if len(unfinished) == 0 {
		return nil
	}
	e.putBack(l, unfinished[1:]...)
	return unfinished[0]
}

// withdraw takes t out of the queue, and reports false if a worker has it already.
func (m *txMode[T]) withdraw(t *turn) bool {
	m.queueMu.Lock()
	defer m.queueMu.Unlock()
	i := slices.Index(m.queue, t)
	if i >= 0 {
		m.queue = slices.Delete(m.queue, i, i+1)
	}
	return i >= 0
}

// hire starts up to n more workers. The caller holds the queue's mutex.
func (m *txMode[T]) hire(n int) {
	if m.working == 0 {
		if m.allowed = m.mostOpen; m.cfg.Batch > 1 {
			m.allowed = min(m.allowed, fewBatches)
		}
	}
	for range min(n, m.allowed-m.working) {
		m.working++
		m.goroutines.Go(m.work)
	}
}

func (m *txMode[T]) allowMore() {
	m.queueMu.Lock()
	defer m.queueMu.Unlock()
	m.allowed = min(2*m.allowed, m.mostOpen)
	m.hire(len(m.queue))
}

// work runs batches until no lane is waiting.
func (m *txMode[T]) work() {
	for {
		turns, seats := m.gather()
		if len(turns) == 0 {
			return
		}
		if m.cfg.Batch == 1 {
			m.execute(seats)
		} else {
			slow := time.AfterFunc(slowBatch, m.allowMore)
			m.execute(seats)
			slow.Stop()
		}
		m.endTurns(turns)
	}
}

// endTurns hands the turns back to their lanes. One that is finished, and whose lane
// has more that is ready, goes to the back of the queue without waking the lane.
func (m *txMode[T]) endTurns(turns []*turn) {
	sifting := m.duplicates.common()
	m.queueMu.Lock()
	defer m.queueMu.Unlock()
	for _, t := range turns {
		if t.finished == len(t.jobs) && !sifting {
			t.jobs, t.finished = m.follow(t.lane, t.jobs[0], t.jobs[:0], 1), 0
			if len(t.jobs) > 0 {
				m.queue = append(m.queue, t)
				continue
			}
		}
		close(t.over)
	}
	m.hire(len(m.queue) - 1)
}

// gather fills a batch from the lanes that have waited longest. If there are
// none, the worker goes idle.
func (m *txMode[T]) gather() (turns []*turn, seats []seat) {
	m.queueMu.Lock()
	defer m.queueMu.Unlock()
	for room := m.cfg.Batch; room > 0 && len(m.queue) > 0; {
		t := m.queue[0]
		head := t.jobs[0]
		if head.solo {
			if len(turns) > 0 {
				break
			}
			room = 1
		}
		m.queue[0], m.queue = nil, m.queue[1:]
		t.jobs = m.follow(t.lane, head, t.jobs, room)
		t.limit = len(t.jobs)
		for i, j := range t.jobs {
			seats = append(seats, seat{j, t, i})
		}
		turns, room = append(turns, t), room-len(t.jobs)
	}
	if len(turns) == 0 {
		m.working--
	}
	if m.habit.isSingleStatement() {
		// Neighbours from different lanes can run side by side.
		slices.SortStableFunc(seats, func(a, b seat) int { return a.index - b.index })
	}
	return turns, seats
}
