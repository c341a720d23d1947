package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"
)

const (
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
	if s.storedKeys > 0 {
		s.storedKeys = cmp.Or(l.keys, s.storedKeys)
	}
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
		if saved, ok := l.saved[c.name]; ok && s.outbox.work == noOutbox {
			rival.tuning = tuning{workers: saved.Workers, batch: max(1, saved.Batch)}
		}
		best, err := l.sweep(ctx, rival)
		if err != nil {
			return r, err
		}
		rival.tuning, r.Workers, r.Sweep = best.tuning, best.workers, best.rates
		if s.inbox != onePerMessage || s.outbox.work != noOutbox {
			r.Batch = best.batch
		}
	}

	sides := [2]side{{s, semel}, rival}
	d, err := remember(l.duels, sides, func() (duel, error) { return l.duel(ctx, sides, r.Runs) })
	if err != nil {
		return r, err
	}
	r.fill(c.figure, d)
	if s.hasBroker() && s.rate == 0 && !s.alike && s.outbox.work == noOutbox && c.against == nil && l.only == "" {
		s.tuning = rival.tuning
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
		s.tuning = best.tuning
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
