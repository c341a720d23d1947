package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/semel-go/semel/internal/lazyctx"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

// A transaction is one try at a group of seats.
type transaction[T any] struct {
	*txMode[T]
	seats      []seat
	partitions []*partition
	start      time.Time
	txn        *store.Txn[T]
	// work indexes the seats whose keys were acquired.
	work []int
	// slowestHandler is the longest that one call of the handler took.
	slowestHandler time.Duration
}

// A setback is why a transaction didn't commit.
type setback struct {
	kind setbackKind
	*failure
	// culprit indexes the seat whose handler failed, or is -1 if that isn't known.
	culprit int
	// byItself reports that no other handler had run before the culprit's.
	byItself bool
}

type setbackKind int

const (
	// interrupted is a shutdown or a revoked partition.
	interrupted setbackKind = iota
	// notBegun is a failure before any handler ran.
	notBegun
	// reseated is a key that was written behind one that has to wait.
	reseated
	// tangled is a failure among handlers that ran side by side, for which none is blamed.
	tangled
	// databaseTrouble is a deadlock, a serialization failure or a lost database.
	databaseTrouble
	// handlerFailure is the work's own fault.
	handlerFailure
)

// transact runs the seats in one transaction and finishes them, or says why not.
func (m *txMode[T]) transact(seats []seat) *setback {
	share := int64(1)
	if seats[0].solo && seats[0].troubles >= quietAfter {
		share = m.workers.size
	}
	if !m.workers.acquire(seats[0].partition.stopping, share) {
		return &setback{kind: interrupted}
	}
	defer m.workers.release(share)

	t := &transaction[T]{txMode: m, seats: seats, start: time.Now()}
	for _, s := range seats {
		if !slices.Contains(t.partitions, s.partition) {
			t.partitions = append(t.partitions, s.partition)
		}
	}
	ctx := t.partitions[0].working
	if len(t.partitions) > 1 {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		for _, p := range t.partitions[1:] {
			defer context.AfterFunc(p.working, func() { cancel(errShutdown) })()
		}
	}

	back := t.run(ctx)
	if t.txn == nil && back.kind == interrupted {
		return back
	}
	m.observe(observe.Event{Kind: observe.Transaction, Count: len(seats), Duration: time.Since(t.start), Failed: back != nil})
	switch {
	case back == nil:
		t.finishAll()
	case ctx.Err() != nil:
		back.kind = interrupted
	}
	return back
}

func (t *transaction[T]) run(ctx context.Context) *setback {
	requests := make([]store.Request, len(t.seats))
	for i, s := range t.seats {
		requests[i] = t.requestFor(s.job)
		requests[i].Lease = t.patience(s.job)
	}
	beginning := ctx
	if t.cfg.Batch == 1 { // It may have to wait for its turn, which must not hold up a stop.
		beginning = t.partitions[0].stopping
	}
	var err error
	switch t.txn, err = t.txs.Begin(beginning, requests...); {
	case err != nil && beginning.Err() != nil:
		return &setback{kind: interrupted}
	case err != nil:
		return &setback{kind: notBegun, failure: newFailure(err, t.start)}
	}
	t.start = time.Now()
	defer t.txn.Rollback(ctx)
	t.outages.Report(transactionsPart, nil)

	if !t.assignWork() {
		return &setback{kind: reseated}
	}
	if len(t.work) == 0 {
		return nil
	}
	if back := t.handleAll(ctx); back != nil {
		return back
	}
	if err := t.txn.Commit(ctx); err != nil {
		return t.setbackFor(t.work, err, t.txs.Transient(err))
	}
	if int64(t.slowestHandler) > t.slowest.Load() {
		t.slowest.Store(int64(t.slowestHandler))
	}
	return nil
}

// patience is how long the server lets j's transaction sit idle. The lease is
// enough for most, and frees the keys of a frozen process soon. A handler that
// has shown that it needs more gets it.
func (m *txMode[T]) patience(j *job) time.Duration {
	most := min(m.cfg.Timeout, store.Forever-m.cfg.Lease) + m.cfg.Lease
	if j.slow {
		return most
	}
	return max(m.cfg.Lease, min(2*time.Duration(m.slowest.Load()), most))
}

// assignWork sorts the seats by their answers. It reports false if a key was
// written for a job that can't run yet, which only a rollback can undo.
func (t *transaction[T]) assignWork() bool {
	clean := true
	for i, s := range t.seats {
		switch answer := &t.txn.Answers[i]; {
		case s.hasLeft():
			clean = clean && answer.Status != store.Acquired
		case answer.Status == store.Acquired:
			t.work = append(t.work, i)
		case !settled(answer):
			s.leave()
			if s.isHead() {
				t.refused(s.job, answer)
			}
		}
	}
	return clean
}

// longEnough is the age at which a shared transaction takes no further message, so
// that slow handlers don't hold locks and finished work for a whole batch.
const longEnough = 5 * time.Second

func (t *transaction[T]) handleAll(ctx context.Context) *setback {
	for i := 0; i < len(t.work); {
		switch stopping := slices.ContainsFunc(t.partitions, (*partition).isStopping); {
		case i == 0 && stopping:
			return &setback{kind: interrupted}
		case t.together:
			return t.call(ctx, t.work)
		case i > 0 && (stopping || time.Since(t.start) > longEnough):
			return t.stopAt(ctx, i)
		}
		called, back := t.callNext(ctx, t.work[i:])
		if back != nil {
			return back
		}
		i += called
	}
	return nil
}

// stopAt gives back the work from the nth on, so that what has run can commit.
func (t *transaction[T]) stopAt(ctx context.Context, n int) *setback {
	first := t.work[n]
	for _, s := range t.seats[first:] {
		s.leave()
	}
	t.work = t.work[:n]
	if err := t.txn.Truncate(ctx, first, givenBack); err != nil {
		return t.setbackFor(t.work, err, t.txs.Transient(err))
	}
	return nil
}

// call runs the handler once, for the seats with those indexes.
func (t *transaction[T]) call(ctx context.Context, indexes []int) *setback {
	jobs, messages := make([]*job, len(indexes)), make([]*Message, len(indexes))
	for n, i := range indexes {
		jobs[n], messages[n] = t.seats[i].job, t.message(i)
	}
	start := time.Now()
	var damage error
	err := t.invoke(&lazyctx.Context{Parent: ctx}, func(handlerCtx context.Context) error {
		if err := t.handle(handlerCtx, t.txn.Handle(), messages); err != nil {
			return err
		}
		damage = t.txn.Intact(ctx)
		return damage
	}, jobs...)

	t.noteDuration(indexes, time.Since(start))
	if err == nil {
		return nil
	}
	if damage == nil {
		damage = t.txn.Intact(ctx)
	}
	// A handler's error doesn't always show that the connection is gone. But a
	// query that the handler's own context cut short takes the connection with it.
	_, timedOut := errors.AsType[*timeoutError](err)
	ownDoing := timedOut || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
	return t.setbackFor(indexes, err, !ownDoing && (t.txs.Transient(err) || t.txs.Transient(damage)))
}

// message returns the handler's copy of seat i's message.
func (t *transaction[T]) message(i int) *Message {
	return t.seats[i].attempt(t.txn.ID(i), t.txn.Answers[i].Reclaimed)
}

func (t *transaction[T]) noteDuration(indexes []int, took time.Duration) {
	t.slowestHandler = max(t.slowestHandler, took)
	for _, i := range indexes {
		j := t.seats[i].job
		j.slow = j.slow || took >= t.patience(j)
	}
}

func (t *transaction[T]) setbackFor(suspects []int, err error, transient bool) *setback {
	back := &setback{kind: handlerFailure, failure: newFailure(err, t.start), culprit: -1}
	if transient {
		back.kind = databaseTrouble
	}
	if len(suspects) == 1 {
		back.culprit, back.byItself = suspects[0], suspects[0] == t.work[0]
	}
	return back
}

// finishAll acknowledges the seats of a transaction that has committed.
func (t *transaction[T]) finishAll() {
	duplicates := 0
	for i, s := range t.seats {
		if s.hasLeft() {
			continue
		}
		s.turn.finished++
		if answer := &t.txn.Answers[i]; settled(answer) {
			duplicates++
			t.refused(s.job, answer)
		} else {
			t.finish(s.job, observe.Handled, 0)
		}
	}
	t.duplicates.add(duplicates, duplicates+len(t.work))
}
