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
		if !s.hasLeft() && s.partition.stopping.Err() != nil {
			s.leave()
		}
	}
	if seats = slices.DeleteFunc(slices.Clone(seats), seat.hasLeft); len(seats) == 0 {
		return
	}
	failure := m.transact(seats)
	switch {
	case failure == nil:
	case failure.kind == interrupted, failure.kind == reseated:
		m.execute(seats) // Some have left, so this ends.
	case failure.kind == notBegun:
		m.postpone(seats, failure.err)
	case failure.kind == databaseTrouble && len(seats) == 1:
		m.troubled(seats[0], failure.err)
	case failure.kind == handlerFailure && failure.culprit >= 0:
		m.isolate(seats, failure.culprit, failure.err)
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
func (m *txMode[T]) isolate(seats []seat, culprit int, err error) {
	before, s, after := seats[:culprit], seats[culprit], seats[culprit+1:]
	ran := slices.DeleteFunc(slices.Clone(before), seat.hasLeft)
	s.leave()
	m.execute(ran)
	if slices.ContainsFunc(ran, seat.hasLeft) {
		s.solo = true // It may have failed over writes that never committed.
	} else {
		s.troubles = 0
		m.failInTx(s.job, err)
	}
	m.executeHalves(after)
}

// failInTx counts a failure. A job that has failed once is likely to again, so it
// no longer puts a batch at risk.
func (m *txMode[T]) failInTx(j *job, err error) {
	m.failed(j, err)
	j.solo, j.unnoted = true, err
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
			m.outages.Report(transactionsPart, err)
		}
	}
}

// troubled makes a job wait that met database trouble by itself.
func (m *txMode[T]) troubled(s seat, err error) {
	s.leave()
	if _, unwell := m.store.Peek(s.partition.working, s.request); unwell != nil {
		s.troubles = 0
		m.storeFailed(s.job, unwell)
		return
	}
	s.solo = true
	if s.troubles++; s.troubles >= blameAfter {
		m.failInTx(s.job, err)
	} else {
		s.delay()
	}
}
