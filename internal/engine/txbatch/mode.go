// Package txbatch runs the engine's jobs in transactions that several may share. It splits
// a batch that fails, skips duplicates with a read, and runs simple handlers side by side.
package txbatch

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/keys"
)

// A Handler does the work of one or more jobs in a transaction.
type Handler[T any] struct {
	Handle func(ctx context.Context, tx T, tries []engine.Try) error
	// Batch is how many jobs may share a transaction, and Together whether Handle takes them in one call.
	Batch    int
	Together bool
}

type mode[T any] struct {
	*engine.Engine
	Handler[T]
	txs *keys.TxStore[T]

	shared, solo, unchecked *engine.Queue
	// claiming takes a lease before each transaction, so that a crash is counted.
	claiming engine.Mode

	size       sizer
	statements statementCount
	duplicates duplicateRate
	// slowest is the longest that a handler has taken in a transaction that committed.
	slowest atomic.Int64
	// failedBegins counts the transactions in a row that could not begin.
	failedBegins atomic.Int64
	unshareable  sync.Once
}

// New returns the mode that calls the handler in transactions of txs.
func New[T any](e *engine.Engine, txs *keys.TxStore[T], handler Handler[T]) engine.Mode {
	m := &mode[T]{Engine: e, Handler: handler, txs: txs}
	mostOpen := min(e.Concurrency, txs.MaxOpen())
	m.solo = e.AddQueue(&engine.Queue{Workers: mostOpen, Batch: 1, Admits: true, Runs: true, Work: m.runSolo})
	m.shared = e.AddQueue(&engine.Queue{Workers: min(mostOpen, fewBatches), Batch: handler.Batch, Admits: true, Runs: true, Work: m.runBatch})
	m.unchecked = e.AddQueue(&engine.Queue{Workers: fewBatches, Batch: readSize, Work: m.skipDuplicates})
	m.shared.Even = !handler.Together
	m.size = sizer{engine: e, queue: m.shared, batch: handler.Batch, mostOpen: mostOpen, open: m.shared.Workers}
	m.claiming = engine.NewLease(e, func(_ context.Context, j *engine.Job, claim *keys.Claim, try engine.Try) error {
		try.Fence = 0
		return CommitClaim(e, txs, j, claim, func(ctx context.Context, tx T) error { return m.Handle(ctx, tx, []engine.Try{try}) })
	})
	return m
}

func (m *mode[T]) QueueFor(j *engine.Job) *engine.Queue {
	switch {
	case j.Tx.Claim:
		return m.claiming.QueueFor(j)
	case !j.Tx.Fresh && m.duplicates.common.Load():
		return m.unchecked
	case j.Tx.Solo || m.Batch == 1:
		return m.solo
	}
	return m.shared
}

func (m *mode[T]) runSolo(w *engine.Worker) { m.execute(itemsOf(w.Jobs)) }

func (m *mode[T]) runBatch(w *engine.Worker) {
	defer m.size.watch()()
	items := itemsOf(w.Jobs)
	if m.statements.isOne() {
		// Neighbours from different lanes can run side by side.
		slices.SortStableFunc(items, func(a, b batchItem) int { return a.index - b.index })
	}
	m.execute(items)
}

// A batchItem is a job as a member of a batch.
type batchItem struct {
	*engine.Job
	lane *laneProgress
	// index is its place among its lane's jobs in the batch.
	index int
}

// A laneProgress says that of a lane's jobs in a batch, those before finished are
// finished, and those from limit on have to wait for another batch.
type laneProgress struct{ finished, limit int }

func itemsOf(jobs []*engine.Job) []batchItem {
	items, lanes := make([]batchItem, len(jobs)), make([]laneProgress, len(jobs))
	lane := &lanes[0]
	for i, j := range jobs {
		if i > 0 && !j.SameLane(jobs[i-1]) {
			lane = &lanes[i]
		}
		items[i] = batchItem{j, lane, lane.limit}
		lane.limit++
	}
	return items
}

func (it batchItem) isHead() bool { return it.index == it.lane.finished }

// leave takes the job, and those behind it in its lane, out of the batch.
func (it batchItem) leave() { it.lane.limit = min(it.lane.limit, it.index) }

func (it batchItem) hasLeft() bool { return it.index >= it.lane.limit }
