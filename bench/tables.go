package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

func printCases(out io.Writer, cases []benchCase) error {
	rows := [][]string{{"Case", "Group", "Floor", "Work"}}
	for _, c := range cases {
		rows = append(rows, []string{c.name, c.group, orDash(c.floor, times), c.about})
	}
	return printTable(out, rows, false)
}

// printTables prints two tables for each group: what was timed and how fast it went,
// and then the finer figures.
func printTables(out io.Writer, results []result, markdown bool) error {
	var text strings.Builder
	for _, group := range groups {
		speeds := [][]string{{"Case", "Work", "semel", "Baseline", "Ratio", "Floor", "Aim"}}
		costs := [][]string{{"Case", "Messages", "Baseline's workers", "Ceiling", "Allocations", "Peak MiB (baseline's)", "Other"}}
		for _, r := range results {
			if r.Group != group {
				continue
			}
			name := r.Case
			if markdown {
				name = "`" + name + "`"
			}
			speeds, costs = append(speeds, r.speedRow(name)), append(costs, r.costRow(name))
		}
		if len(speeds) == 1 {
			continue
		}
		if !markdown { // A terminal is narrow, and -list has the descriptions.
			for i := range speeds {
				speeds[i] = slices.Delete(speeds[i], 1, 2)
			}
		}
		fmt.Fprintf(&text, "### %s\n\n", strings.ToUpper(group[:1])+strings.ReplaceAll(group[1:], "-", " "))
		for _, rows := range [][][]string{speeds, costs} {
			if err := printTable(&text, rows, markdown); err != nil {
				return err
			}
			text.WriteString("\n")
		}
	}
	if len(results) > 0 {
		fmt.Fprintf(&text, "Messages a second unless marked, as the median (lowest to highest) of %d runs or more. Allocations are for each message. %s.\n",
			fewestRuns(results), results[0].Machine)
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func (r *result) speedRow(name string) []string {
	figure := func(within [2]float64) func(float64) string {
		return func(median float64) string {
			text := number(median)
			if r.Unit != messagesPerSecond {
				text += " " + r.Unit
			}
			if r.Runs > 1 {
				text += fmt.Sprintf(" (%s to %s)", number(within[0]), number(within[1]))
			}
			return text
		}
	}
	verdict := orDash(r.Ratio, times)
	if r.belowFloor() {
		verdict += " (below the floor)"
	}
	return []string{
		name, r.About, orDash(r.Semel, figure(r.SemelRange)), orDash(r.Baseline, figure(r.BaselineRange)),
		verdict, orDash(r.Floor, times), orDash(r.Aim, times),
	}
}

func (r *result) costRow(name string) []string {
	var details []string
	for _, detail := range slices.Sorted(maps.Keys(r.Details)) {
		details = append(details, strings.ReplaceAll(detail, "_", " ")+": "+number(r.Details[detail]))
	}
	memory := orDash(r.PeakMiB, number)
	if r.BaselinePeakMiB > 0 {
		memory += " (" + number(r.BaselinePeakMiB) + ")"
	}
	return []string{
		name, orDash(float64(r.Messages), number), orDash(float64(r.Workers), func(float64) string { return tuning{workers: r.Workers, batch: r.Batch}.String() }), orDash(r.Ceiling, number),
		orDash(r.Allocs, number), memory, strings.Join(details, "; "),
	}
}

func orDash(x float64, format func(float64) string) string {
	if x == 0 {
		return "-"
	}
	return format(x)
}

// printTable takes the first row as the heading.
func printTable(out io.Writer, rows [][]string, markdown bool) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for i, row := range rows {
		if !markdown {
			fmt.Fprintln(w, strings.Join(row, "\t"))
			continue
		}
		fmt.Fprintln(w, "|", strings.Join(row, " | "), "|")
		if i == 0 {
			fmt.Fprintln(w, strings.Repeat("|---", len(row))+"|")
		}
	}
	return w.Flush()
}
