package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// A result is one line of -json. Figures are medians of the runs.
type result struct {
	Case     string  `json:"case"`
	Semel    float64 `json:"semel"`
	Baseline float64 `json:"baseline"`
	// Ratio is above one where semel does better, also for a latency.
	Ratio float64 `json:"ratio"`
	Unit  string  `json:"unit"`
	Floor float64 `json:"floor,omitzero"`
	Aim   float64 `json:"aim,omitzero"`

	SemelRange    [2]float64 `json:"semel_range,omitzero"`
	BaselineRange [2]float64 `json:"baseline_range,omitzero"`
	// Workers and Batch are the baseline's best, and Sweep its rate with each that was tried, on a shorter backlog.
	Workers int                `json:"workers,omitzero"`
	Batch   int                `json:"batch,omitzero"`
	Sweep   map[string]float64 `json:"sweep,omitzero"`
	Ceiling float64            `json:"ceiling,omitzero"`

	Allocs          float64 `json:"allocs_per_message,omitzero"`
	PeakMiB         float64 `json:"peak_mib,omitzero"`
	BaselinePeakMiB float64 `json:"baseline_peak_mib,omitzero"`
	// BaselineCPU is to be read beside cpu_us_per_message in Details.
	BaselineCPU float64 `json:"baseline_cpu_us_per_message,omitzero"`
	Details     sample  `json:"details,omitempty"`

	Messages int    `json:"messages,omitzero"`
	Runs     int    `json:"runs"`
	Group    string `json:"group"`
	About    string `json:"about"`
	Machine  string `json:"machine"`
}

const messagesPerSecond = "messages/s"

func newResult(c benchCase, s setup, runs int) result {
	r := result{
		Case: c.name, Group: c.group, About: c.about, Floor: c.floor, Aim: c.aim, Unit: messagesPerSecond,
		Messages: s.messages, Runs: runs, Details: sample{},
		Machine: fmt.Sprintf("%s, %s/%s, %d CPUs", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU()),
	}
	if s.storedKeys > 0 {
		r.Details["keys_stored"] = float64(s.storedKeys)
	}
	return r
}

func (r *result) fill(figure string, d duel) {
	figure = cmp.Or(figure, perSecond)
	ours, theirs := spreadOf(d[0], figure), spreadOf(d[1], figure)
	r.Semel, r.SemelRange = ours.median, [2]float64{ours.min, ours.max}
	r.Baseline, r.BaselineRange = theirs.median, [2]float64{theirs.min, theirs.max}
	r.Ratio = ratio(r.Semel, r.Baseline)
	if figure != perSecond {
		r.Unit, r.Ratio = "ms", ratio(r.Baseline, r.Semel)
	}
	r.Allocs = spreadOf(d[0], allocs).median
	r.PeakMiB, r.BaselinePeakMiB = spreadOf(d[0], peakMemory).median, spreadOf(d[1], peakMemory).median
	r.BaselineCPU = spreadOf(d[1], processor).median
	r.addDetails(d[0], perSecond, p50, p99, allocs, peakMemory)
}

func (r *result) fillSustained(figures sample) {
	r.Semel, r.Baseline = round(figures[purgedPerSecond]), round(figures[addedPerSecond])
	r.Ratio, r.Unit, r.Runs, r.Messages = ratio(r.Semel, r.Baseline), "keys/s", 1, 0
	r.addDetails([]sample{figures}, purgedPerSecond, addedPerSecond)
}

func (r *result) addDetails(runs []sample, except ...string) {
	for name := range runs[0] {
		r.Details[name] = spreadOf(runs, name).median
	}
	for _, name := range except {
		delete(r.Details, name)
	}
}

// ratio rounds down, so that a case never reaches its floor by rounding.
func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return math.Floor(a/b*1000) / 1000
}

// round keeps three decimals of a small number, and none of a large one.
func round(x float64) float64 {
	if x >= 100 {
		return math.Round(x)
	}
	return math.Round(x*1000) / 1000
}

func number(x float64) string {
	if x >= 100 {
		return humanize.Comma(int64(math.Round(x)))
	}
	return fmt.Sprintf("%.3g", x)
}

func times(ratio float64) string { return fmt.Sprintf("%.2fx", math.Floor(ratio*100+1e-9)/100) }

func fewestRuns(results []result) int {
	return slices.MinFunc(results, func(a, b result) int { return a.Runs - b.Runs }).Runs
}

func (r *result) belowFloor() bool { return r.Baseline > 0 && r.Ratio < r.Floor }

func (r *result) summary() string {
	text := fmt.Sprintf("semel %s %s", number(r.Semel), r.Unit)
	if r.Baseline > 0 {
		text += fmt.Sprintf(", baseline %s: %s", number(r.Baseline), times(r.Ratio))
	}
	if r.belowFloor() {
		text += ", BELOW THE FLOOR of " + times(r.Floor)
	}
	return text
}

func printJSON(out io.Writer, r result) error { return json.NewEncoder(out).Encode(r) }

// readResults reports the last line of each chosen case that the file has.
func readResults(path string, chosen []benchCase, report func(result) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	saved := map[string]result{}
	lines := bufio.NewScanner(file)
	for n := 1; lines.Scan(); n++ {
		if strings.TrimSpace(lines.Text()) == "" {
			continue
		}
		var r result
		if err := json.Unmarshal(lines.Bytes(), &r); err != nil {
			return fmt.Errorf("%s:%d is not a line of -json: %w", path, n, err)
		}
		saved[r.Case] = r
	}
	for _, c := range chosen {
		if r, ok := saved[c.name]; ok {
			if err := report(r); err != nil {
				return err
			}
		}
	}
	return lines.Err()
}
