package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/semel-go/semel/bench/internal/byhand"
)

const (
	maxWorkers = 2048
	// maxConnections caps the baseline's pool. More workers than that share it.
	maxConnections = 128
	// maxBacklogBytes keeps -messages from filling the disk with large bodies.
	maxBacklogBytes = 1 << 30
)

// compare runs one case.
func (l *lab) compare(ctx context.Context, c benchCase) (result, error) {
	s, factor := c.setup.withDefaults(), 1.0
	if l.messages > 0 {
		factor = float64(min(l.messages, maxBacklogBytes/s.bodySize)) / float64(s.messages)
	}
	s = s.scaled(factor)
	r := newResult(c, s, l.runs)
	if c.narrow {
		r.Runs *= narrowRuns
	}
	if s.sustain > 0 {
		figures, err := l.run(ctx, side{s, semel}, l.cpuProfile)
		r.fillSustained(figures)
		return r, err
	}

	rival := s.baseline()
	if c.against != nil {
		rival.setup, rival.who = s, semel
		c.against(&rival.setup)
		rival.messages = max(1, rival.messages)
	} else if l.only == "" {
		best, err := l.sweep(ctx, rival)
		if err != nil {
			return r, err
		}
		rival.workers, r.Workers, r.Sweep = best.workers, workersName(best.workers), best.rates
	}

	sides := [2]side{{s, semel}, rival}
	d, err := remember(l.duels, sides, func() (duel, error) { return l.duel(ctx, sides, r.Runs) })
	if err != nil {
		return r, err
	}
	r.fill(c.figure, d)
	if s.hasBroker() && s.rate == 0 && c.against == nil && l.only == "" {
		r.Ceiling, err = l.ceiling(ctx, s.ceiling())
	}
	return r, err
}

// A duel holds the runs of semel, and those of what it is compared with.
type duel [2][]sample

func (l *lab) duel(ctx context.Context, sides [2]side, runs int) (d duel, err error) {
	for round := range runs {
		for turn := range sides {
			i := (round + turn) % 2 // Neither side always follows the other.
			if i == 1 && l.only != "" {
				continue
			}
			name, profile := "baseline", ""
			if i == 0 {
				name, profile = "semel", l.cpuProfile
			}
			figures, err := l.run(ctx, sides[i], profile)
			if err != nil {
				return d, fmt.Errorf("%s: %w", name, err)
			}
			log.Printf("  %-8s %s/s", name, number(figures[perSecond]))
			d[i] = append(d[i], figures)
		}
	}
	return d, nil
}

func (l *lab) ceiling(ctx context.Context, s side) (float64, error) {
	return remember(l.ceilings, s, func() (float64, error) {
		best, err := l.sweep(ctx, s)
		if err != nil {
			return 0, err
		}
		s.workers = best.workers
		var runs []sample
		for range l.runs {
			figures, err := l.run(ctx, s, "")
			if err != nil {
				return 0, fmt.Errorf("ceiling: %w", err)
			}
			runs = append(runs, figures)
		}
		return spreadOf(runs, perSecond).median, nil
	})
}

// A sweep is the rate at each worker count that was tried, and the best count.
type sweep struct {
	workers int
	rates   map[string]float64
}

func (l *lab) sweep(ctx context.Context, s side) (sweep, error) {
	if s.workers != 0 {
		return sweep{workers: s.workers}, nil
	}
	short := side{s.scaled(0.2), s.who}
	// The best count depends neither on the backlog's length nor on what a small body holds.
	s.messages, s.bodySize, s.binary = 0, max(s.bodySize, usualBodySize), false
	return remember(l.sweeps, s, func() (sweep, error) {
		first, most, others := 64, maxWorkers, []int(nil)
		switch {
		case s.store == onSQLite:
			first = 1
		case s.who == noDedup && s.handlerTime == 0 && s.failures == 0:
			first = 2
		}
		if s.callers > 0 {
			most = min(s.callers, maxConnections)
		}
		// A loop for each partition can't beat a pool when it sleeps in the handler.
		if s.route == viaKafka && s.handlerTime == 0 {
			others = []int{byhand.LoopPerPartition}
		}
		return climb(first, most, others, func(workers int) (float64, error) {
			short.workers = workers
			figures, err := l.run(ctx, short, "")
			if err != nil {
				return 0, fmt.Errorf("sweep at %s workers: %w", workersName(workers), err)
			}
			log.Printf("  sweep of the %s, workers %s: %s/s",
				map[contender]string{byHand: "baseline", noDedup: "ceiling"}[s.who], workersName(workers), number(figures[perSecond]))
			return figures[perSecond], nil
		})
	})
}

// climb doubles and then halves the first count, each until it is two steps past both the first
// and the best. It also tries the others. One short run can flatter, so the best few run again.
func climb(first, most int, others []int, rateAt func(workers int) (float64, error)) (sweep, error) {
	const finalists = 3
	var ranked []int
	var failure error
	rates := map[int]float64{}
	try := func(workers int) {
		if failure != nil {
			return
		}
		rate, err := rateAt(workers)
		if earlier, again := rates[workers]; again {
			rate = (rate + earlier) / 2
		} else {
			ranked = append(ranked, workers)
		}
		rates[workers], failure = rate, err
		slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(rates[b], rates[a]) })
	}

	try(first)
	for workers := 2 * first; workers <= min(most, 4*ranked[0]); workers *= 2 {
		try(workers)
	}
	for workers := first / 2; workers >= 1 && 4*workers >= min(first, ranked[0]); workers /= 2 {
		try(workers)
	}
	for _, workers := range others {
		try(workers)
	}
	for _, workers := range slices.Clone(ranked[:min(finalists, len(ranked))]) {
		try(workers)
	}

	s := sweep{workers: ranked[0], rates: map[string]float64{}}
	for workers, rate := range rates {
		s.rates[workersName(workers)] = round(rate)
	}
	return s, failure
}

func workersName(workers int) string {
	if workers == byhand.LoopPerPartition {
		return "one a partition"
	}
	return fmt.Sprint(workers)
}

type spread struct{ min, median, max float64 }

func spreadOf(runs []sample, figure string) spread {
	if len(runs) == 0 {
		return spread{}
	}
	var values []float64
	for _, run := range runs {
		values = append(values, run[figure])
	}
	slices.Sort(values)
	n := len(values)
	return spread{round(values[0]), round((values[(n-1)/2] + values[n/2]) / 2), round(values[n-1])}
}
