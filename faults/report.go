package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A result is what one trial showed.
type result struct {
	plan
	verdict
	seed       uint64
	evidence   *evidence
	recoveries []time.Duration
	logFile    string
	// err is set if the trial could not be finished: a backlog that stays, or an instance that dies.
	err error
}

// passed reports that semel kept every promise, or that a control was caught breaking its own.
func (r *result) passed() bool {
	if hole := r.Mode.hole(); hole != "" {
		return r.err == nil && r.count(hole) > 0
	}
	return r.err == nil && len(r.violations) == 0
}

func (r *result) outcome() string {
	switch {
	case !r.passed():
		return "FAILED"
	case r.Mode.hole() != "":
		return "caught"
	}
	return "ok"
}

// failure describes a trial that did not pass, with the history of the first keys concerned.
func (r *result) failure() string {
	const shown = 5
	var b strings.Builder
	fmt.Fprintf(&b, "%s failed with seed %d. Its log is %s\n", r.combination, r.seed, r.logFile)
	switch {
	case r.err != nil:
		fmt.Fprintf(&b, "%v\n", r.err)
	case r.Mode.hole() != "":
		fmt.Fprintf(&b, "The harness is blind: it found nothing %s by this control.\n", r.Mode.hole())
	default:
		fmt.Fprintf(&b, "%d violations\n", len(r.violations))
		for _, v := range r.violations[:min(shown, len(r.violations))] {
			fmt.Fprintf(&b, "%s: %s\n", v.Promise, v.Detail)
			if v.Ref != 0 {
				r.evidence.history(&b, r.evidence.Payments[v.Ref-1])
			}
		}
		for _, f := range r.evidence.Faults {
			victim := fmt.Sprint("instance ", f.Victim)
			if f.Victim == everyone {
				victim = "all instances"
			}
			fmt.Fprintf(&b, "%s to %s  %s, on %s\n", clock(f.Start), clock(f.End), f.Kind, victim)
		}
	}
	return b.String()
}

func (e *evidence) history(w io.Writer, p payment) {
	fmt.Fprintf(w, "  %s %s\n", p.key(), p.body())
	for _, s := range e.Sent {
		if s.Ref == p.Ref {
			fmt.Fprintf(w, "    sent: partition %d, offset %d\n", s.Partition, s.Offset)
		}
	}
	for _, run := range e.Effects {
		if run.Ref == p.Ref {
			fmt.Fprintf(w, "    ran: %s on instance %d, fence %d, row %d\n", clock(run.At), run.Instance, run.Fence, run.Seq)
		}
	}
	for _, l := range e.Letters {
		if l.Ref == p.Ref {
			fmt.Fprintf(w, "    dead letter: %q\n", l.Cause)
		}
	}
}

// writeTable prints the results as Markdown. The totals leave the controls out.
func writeTable(w io.Writer, results []*result) {
	fmt.Fprintln(w, "| Combination | Messages | Faults | Lost | Doubled | Out of order | Repeats | Repeats a kill | Recovery, median | Longest | Result |")
	fmt.Fprintln(w, "|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|---|")
	var messages, faults, lost, doubled, outOfOrder, repeats int
	for _, r := range results {
		if r.err != nil {
			fmt.Fprintf(w, "| %s | | | | | | | | | | %s |\n", r.combination, r.outcome())
			continue
		}
		e, explained := r.evidence, 0
		for _, n := range r.repeats {
			explained += n
		}
		disorder := ""
		if e.Ordered {
			disorder = strconv.Itoa(r.count(orderHolds))
		}
		times := slices.Sorted(slices.Values(r.recoveries))
		fmt.Fprintf(w, "| %s | %d | %d | %d | %d | %s | %d | %s | %.1f s | %.1f s | %s |\n", r.combination,
			len(e.Sent), len(e.Faults), r.count(nothingLost), r.count(nothingDoubled), disorder, explained, r.repeatsPerKill(),
			times[len(times)/2].Seconds(), times[len(times)-1].Seconds(), r.outcome())
		if r.Mode.hole() == "" {
			messages, faults, repeats = messages+len(e.Sent), faults+len(e.Faults), repeats+explained
			lost, doubled, outOfOrder = lost+r.count(nothingLost), doubled+r.count(nothingDoubled), outOfOrder+r.count(orderHolds)
		}
	}
	fmt.Fprintf(w, "| **All but the controls** | %d | %d | %d | %d | %d | %d | | | | |\n", messages, faults, lost, doubled, outOfOrder, repeats)
}

func (r *result) repeatsPerKill() string {
	kills := 0
	for _, f := range r.evidence.Faults {
		if f.Kind == kill {
			kills++
		}
	}
	if kills == 0 || r.Mode.ledgerInStore() {
		return ""
	}
	return fmt.Sprintf("%.1f", float64(r.repeats[kill])/float64(kills))
}
