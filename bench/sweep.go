package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"
)

const (
	maxWorkers = 2048
	// A sweep of a batched inbox starts at usualBatch.
	usualBatch, maxBatch = 1024, 4096
)

// A sweep is the rate with each tuning that was tried, and the best one.
type sweep struct {
	tuning
	rates map[string]float64
}

func (t tuning) String() string {
	if t.poll > 0 {
		return fmt.Sprintf("%d x %d, every %v", t.workers, t.batch, t.poll)
	}
	if t.batch > 1 {
		return fmt.Sprintf("%d x %d", t.workers, t.batch)
	}
	return fmt.Sprint(t.workers)
}

// sweep finds the side's best worker count, and then its best batch size, unless its case sets them.
func (l *lab) sweep(ctx context.Context, s side) (sweep, error) {
	if s.workers != 0 {
		return sweep{tuning: s.tuning}, nil
	}
	if s.outbox.work != noOutbox {
		return l.sweepOutbox(ctx, s)
	}
	short := side{s.scaled(0.25), s.who}
	// The best count depends neither on the backlog's length nor on what a small body holds.
	s.messages, s.bodySize, s.binary = 0, max(s.bodySize, usualBodySize), false
	return remember(l.sweeps, s, func() (best sweep, err error) {
		best.rates = map[string]float64{}
		// vary leaves the setting, which is one of short's, at its best.
		vary := func(setting *int, first, most int) error {
			found, rates, err := climb(first, most, func(value int) (float64, error) {
				*setting = value
				return l.sweepRun(ctx, short)
			})
			for *setting = range rates {
				best.rates[short.String()] = round(rates[*setting])
			}
			*setting = found
			return err
		}

		short.batch = cmp.Or(s.batch, usualBatch)
		first, most := s.workerRange()
		if err = vary(&short.workers, first, most); err == nil && s.batch == 0 {
			err = vary(&short.batch, usualBatch, maxBatch)
		}
		best.tuning = short.tuning
		return best, err
	})
}

func (l *lab) sweepRun(ctx context.Context, s side) (float64, error) {
	figures, err := l.run(ctx, s, "")
	if err != nil {
		return 0, fmt.Errorf("sweep with workers %s: %w", s.tuning, err)
	}
	log.Printf("  sweep of the %s, workers %s: %s/s",
		map[contender]string{byHand: "baseline", noDedup: "ceiling"}[s.who], s.tuning, number(figures[perSecond]))
	return figures[perSecond], nil
}

// workerRange returns the count at which a sweep starts, and the most that it tries.
func (s side) workerRange() (first, most int) {
	first, most = 32, maxWorkers
	switch {
	case s.store == onSQLite:
		first = 1
	case s.inbox != onePerMessage, s.who == noDedup && s.handlerTime == 0 && s.failures == 0:
		first = 2
	case s.store == onRedis, s.store == onNATSKV:
		first = 256
	}
	if s.callers > 0 {
		most = min(s.callers, maxConnections)
	}
	return min(first, most), most
}

// climb doubles and then halves the first value, each until it is two steps past both the first
// and the best. One short run can flatter, so the best two run again.
func climb(first, most int, rateAt func(value int) (float64, error)) (best int, rates map[int]float64, failure error) {
	const finalists = 2
	var ranked []int
	rates = map[int]float64{}
	try := func(value int) {
		if failure != nil {
			return
		}
		rate, err := rateAt(value)
		if earlier, again := rates[value]; again {
			rate = (rate + earlier) / 2
		} else {
			ranked = append(ranked, value)
		}
		rates[value], failure = rate, err
		slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(rates[b], rates[a]) })
	}

	try(first)
	for value := 2 * first; value <= min(most, 4*ranked[0]); value *= 2 {
		try(value)
	}
	for value := first / 2; value >= 1 && 4*value >= min(first, ranked[0]); value /= 2 {
		try(value)
	}
	for _, value := range slices.Clone(ranked[:min(finalists, len(ranked))]) {
		try(value)
	}
	return ranked[0], rates, failure
}
