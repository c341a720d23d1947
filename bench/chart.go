package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-analyze/charts"
)

// drawChart draws a bar for each case's ratio: the headline cases', if there are any.
func drawChart(path string, results []result) error {
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.Baseline == 0 })
	if slices.ContainsFunc(results, func(r result) bool { return r.Group == headline }) {
		results = slices.DeleteFunc(results, func(r result) bool { return r.Group != headline })
	}
	if len(results) == 0 {
		return errors.New("no ratio to draw: run a case together with its baseline")
	}
	slices.Reverse(results) // Bars are drawn from the bottom.
	var names []string
	var ratios []float64
	for _, r := range results {
		names, ratios = append(names, r.Case), append(ratios, r.Ratio)
	}

	chart := charts.NewBarChartOptionWithData([][]float64{ratios})
	chart.Horizontal, chart.BarSize = true, 0.65
	chart.Padding = charts.NewBox(20, 20, 30, 20)
	chart.Title.Text = "semel's speed as a multiple of the baseline's"
	chart.Title.Subtext = fmt.Sprintf("Medians of %d runs or more; %s", fewestRuns(results), results[0].Machine)
	chart.Title.Offset = charts.OffsetCenter
	chart.CategoryAxis = charts.CategoryAxisOption{Labels: names, LabelCount: len(names)}
	// The longest bar leaves room for its label.
	end := slices.Max(ratios) * 1.1
	step := max(1, math.Ceil(end/10))
	steps := math.Ceil(end / step)
	chart.ValueAxis = []charts.ValueAxisOption{{
		Min: new(0.0), Max: new(step * steps), LabelCount: int(steps) + 1,
		ValueFormatter: func(ratio float64) string { return fmt.Sprintf("%.0fx", ratio) },
	}}
	chart.SeriesList[0].Label = charts.SeriesLabel{Show: new(true), ValueFormatter: times}

	format := charts.ChartOutputSVG
	if filepath.Ext(path) == ".png" {
		format = charts.ChartOutputPNG
	}
	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: format, Width: 860, Height: 120 + 32*len(results)})
	if err := painter.BarChart(chart); err != nil {
		return err
	}
	image, err := painter.Bytes()
	if err != nil {
		return err
	}
	return os.WriteFile(path, image, 0o644)
}
