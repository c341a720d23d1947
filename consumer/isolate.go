package consumer

import (
	"errors"
	"slices"

	"github.com/semel-go/semel/store"
)

// This file isolates failures in a shared transaction, so that only a message
// that fails by itself pays for it.

const (
	// A job that has met this much database trouble in a row runs while the
	// consumer has no other transaction open, which rules out its own rivals.
	quietAfter = 4
	// From this much on, with the database answering, the trouble is its own.
	blameAfter = quietAfter + 6

	transactionsPart = "transactions"
)

// execute finishes as many of the seats as it can, keeping each lane's order.
// When it returns, each seat is finished or has left.
func (m *txMode[T]) execute(seats []seat) {
	for _, s := range seats {
		if !s.hasLeft() && s.partition.isStopping() {
			s.leave()
		}
	}
	if seats = slices.DeleteFunc(slices.Clone(seats), seat.hasLeft); len(seats) == 0 {
		return
	}
	switch back := m.transact(seats); {
	case back == nil:
	case back.kind == interrupted, back.kind == reseated:
		m.execute(seats) // Some have left, so this ends.
	case back.kind == tangled:
		for _, s := range seats {
			s.inTurn = true
		}
		m.execute(seats)
	case back.kind == notBegun:
		m.postpone(seats, back.err)
	case back.culprit >= 0 && (back.kind == handlerFailure || len(seats) == 1):
		m.isolate(seats, back)
	default:
		m.executeHalves(seats)
	}
}

func (m *txMode[T]) executeHalves(seats []seat) {
	m.execute(seats[:len(seats)/2])
	m.execute(seats[len(seats)/2:])
}

// isolate runs the seats again without the one that failed. Those before it have
// just succeeded, so they commit by themselves and can't be rolled back twice.
func (m *txMode[T]) isolate(seats []seat, back *setback) {
	s := seats[back.culprit]
	s.leave()
	m.execute(seats[:back.culprit])
	// It is likely to fail again, so it no longer puts a batch at risk. And if other
	// handlers ran before it, it may have failed over what they did.
	s.solo = true
	if back.byItself && s.isHead() {
		s.unjudged = back
	}
	m.executeHalves(seats[back.culprit+1:])
}

// judge decides whether a setback costs j an attempt. It claims and releases the
// key, which shows that the database takes writes, and leaves the reason where an
// operator can find it: the rollback left no trace.
func (m *txMode[T]) judge(j *job) *job {
	back, troubles := j.unjudged, j.troubles
	j.unjudged, j.troubles = nil, 0
	answer, err := m.store.Claim(j.partition.working, m.requestFor(j))
	switch {
	case err != nil:
		j.unjudged = back // The handler doesn't run again until the store is back.
		return m.storeFailed(j, err)
	case answer.Status != store.Acquired:
		return m.refused(j, &answer)
	case !m.blame(j, answer.Claim, back.failure):
		return j
	case back.kind == databaseTrouble:
		if j.troubles = troubles + 1; j.troubles < blameAfter {
			return j.delay()
		}
	}
	m.failed(j, back.err)
	return j
}

// postpone makes every lane of a transaction that couldn't begin wait.
func (m *txMode[T]) postpone(seats []seat, err error) {
	for _, s := range seats {
		if s.hasLeft() {
			continue
		}
		s.leave()
		if errors.Is(err, store.ErrBusy) {
			// Some other transaction holds one of the keys. Alone, the rest get past it.
			s.solo = true
			m.busy(s.job)
			continue
		}
		s.troubles = 0
		m.storeFailed(s.job, err)
		if s.delays >= quietAfter { // more than a lost race
			m.outages.ReportTry(transactionsPart, err)
		}
	}
}
