package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

// A transaction is one try at a group of seats.
type transaction[T any] struct {
	*txMode[T]
	seats []seat
	txn   *store.Txn[T]
	// work indexes the seats whose keys were acquired.
	work []int
	// slowestHandler is the longest that one call of the handler took.
	slowestHandler time.Duration
}

// A setback is why a transaction didn't commit.
type setback struct {
	kind setbackKind
	err  error
	// culprit indexes the seat whose handler failed, or is -1 if that isn't known.
	culprit int
}

type setbackKind int

const (
	// interrupted is a shutdown or a revoked partition.
	interrupted setbackKind = iota
	// notBegun is a failure before any handler ran.
	notBegun
	// reseated is a key that was written behind one that has to wait.
	reseated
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
	ctx, cancel := sharedContext(seats)
	defer cancel()
	if !m.workers.acquire(seats[0].partition.stopping, share) {
		return &setback{kind: interrupted}
	}
	defer m.workers.release(share)

	start := time.Now()
	t := &transaction[T]{txMode: m, seats: seats}
	failure := t.run(ctx)
	m.observe(observe.Event{Kind: observe.Transaction, Count: len(seats), Duration: time.Since(start), Failed: failure != nil})
	switch {
	case failure == nil:
		t.finishAll()
	case ctx.Err() != nil:
		failure.kind = interrupted
	}
	return failure
}

// sharedContext ends at the shutdown deadline of any seat's partition.
func sharedContext(seats []seat) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(seats[0].partition.working)
	stops := map[*partition]func() bool{}
	for _, s := range seats[1:] {
		if p := s.partition; p != seats[0].partition && stops[p] == nil {
			stops[p] = context.AfterFunc(p.working, func() { cancel(errShutdown) })
		}
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}

func (t *transaction[T]) run(ctx context.Context) *setback {
	requests := make([]store.Request, len(t.seats))
	for i, s := range t.seats {
		requests[i] = s.request
		requests[i].Lease = t.patience(s.job)
	}
	var err error
	if t.txn, err = t.txs.Begin(ctx, requests...); err != nil {
		return &setback{kind: notBegun, err: err}
	}
	defer t.txn.Rollback(ctx)
	t.outages.Report(transactionsPart, nil)

	if !t.assignWork() {
		return &setback{kind: reseated}
	}
	if len(t.work) == 0 {
		return nil
	}
	if failure := t.handleAll(ctx); failure != nil {
		return failure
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

func (t *transaction[T]) handleAll(ctx context.Context) *setback {
	if t.together {
		return t.call(ctx, t.work)
	}
	for i := range t.work {
		if failure := t.call(ctx, t.work[i:i+1]); failure != nil {
			return failure
		}
	}
	return nil
}

// call runs the handler once, for the seats with those indexes.
func (t *transaction[T]) call(ctx context.Context, indexes []int) *setback {
	jobs, messages := make([]*job, len(indexes)), make([]*Message, len(indexes))
	for n, i := range indexes {
		jobs[n] = t.seats[i].job
		messages[n] = jobs[n].attempt(t.txn.ID(i), t.txn.Answers[i].Reclaimed)
	}
	start := time.Now()
	var damage error
	err := t.invoke(ctx, func(handlerCtx context.Context) error {
		if err := t.handle(handlerCtx, t.txn.Handle(), messages); err != nil {
			return err
		}
		damage = t.txn.Intact(ctx)
		return damage
	}, jobs...)

	took := time.Since(start)
	t.slowestHandler = max(t.slowestHandler, took)
	for _, j := range jobs {
		j.slow = j.slow || took >= t.patience(j)
	}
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

func (t *transaction[T]) setbackFor(suspects []int, err error, transient bool) *setback {
	failure := &setback{kind: handlerFailure, err: err, culprit: -1}
	if transient {
		failure.kind = databaseTrouble
	}
	if len(suspects) == 1 {
		failure.culprit = suspects[0]
	}
	return failure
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
