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

// printTables prints two tables for each group: how fast each case went, and then the finer figures.
func printTables(out io.Writer, results []result) error {
	var text strings.Builder
	for _, group := range groups {
		speeds := [][]string{{"Case", "semel", "Baseline", "Ratio", "Floor", "Aim"}}
		costs := [][]string{{"Case", "Messages", "Baseline's workers", "Ceiling", "Allocations", "Peak MiB (baseline's)", "Other"}}
		for _, r := range results {
			if r.Group == group {
				speeds, costs = append(speeds, r.speedRow()), append(costs, r.costRow())
			}
		}
		if len(speeds) == 1 {
			continue
		}
		fmt.Fprintf(&text, "### %s\n\n", strings.ToUpper(group[:1])+strings.ReplaceAll(group[1:], "-", " "))
		for _, rows := range [][][]string{speeds, costs} {
			if err := printTable(&text, rows, false); err != nil {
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

// printMarkdown prints one table, as the manual has them.
func printMarkdown(out io.Writer, results []result) error {
	rows := [][]string{{"Case", "Work", "semel", "Baseline", "Ratio", "No deduplication"}}
	for _, r := range results {
		rows = append(rows, []string{
			"`" + r.Case + "`", r.About, r.figure(r.Semel, r.SemelRange), r.figure(r.Baseline, r.BaselineRange),
			orDash(r.Ratio, times), orDash(r.Ceiling, number),
		})
	}
	return printTable(out, rows, true)
}

func (r *result) figure(median float64, within [2]float64) string {
	if median == 0 {
		return "-"
	}
	text := number(median)
	if r.Unit != messagesPerSecond {
		text += " " + r.Unit
	}
	if r.Runs > 1 {
		text += fmt.Sprintf(" (%s to %s)", number(within[0]), number(within[1]))
	}
	return text
}

func (r *result) speedRow() []string {
	verdict := orDash(r.Ratio, times)
	if r.belowFloor() {
		verdict += " (below the floor)"
	}
	return []string{
		r.Case, r.figure(r.Semel, r.SemelRange), r.figure(r.Baseline, r.BaselineRange), verdict, orDash(r.Floor, times), orDash(r.Aim, times),
	}
}

func (r *result) costRow() []string {
	var details []string
	for _, detail := range slices.Sorted(maps.Keys(r.Details)) {
		details = append(details, strings.ReplaceAll(detail, "_", " ")+": "+number(r.Details[detail]))
	}
	memory := orDash(r.PeakMiB, number)
	if r.BaselinePeakMiB > 0 {
		memory += " (" + number(r.BaselinePeakMiB) + ")"
	}
	return []string{
		r.Case, orDash(float64(r.Messages), number), orDash(float64(r.Workers), func(float64) string { return tuning{workers: r.Workers, batch: r.Batch}.String() }), orDash(r.Ceiling, number),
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
