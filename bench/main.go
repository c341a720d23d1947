// Bench times semel against hand-written deduplication, on real servers.
//
//	go run ./bench                      the headline cases
//	go run ./bench -list                every case and its group
//	go run ./bench -case inputs,one-lane
//	go run ./bench -case all -json > results.jsonl
//	go run ./bench -from results.jsonl -markdown -chart chart.svg
//
// It starts the servers that it needs, unless SEMEL_TEST_POSTGRES, SEMEL_TEST_KAFKA,
// SEMEL_TEST_REDIS or SEMEL_TEST_NATS names one.
//
// # Method
//
// The baselines are in internal/byhand. A sweep on a quarter of the backlog doubles and halves
// their worker count until two steps in a row bring nothing, and times the best two again. For a
// batched inbox it then does the same with the batch size. Cases with the same baseline share a sweep.
//
// Then the two sides run in turn, on the same servers, each time with a new consumer name and an empty
// store. A baseline that is many times slower gets a shorter backlog of the same messages, so that both
// sides run for about as long. semel has its default settings unless the case says otherwise.
// Both sides' pools are open before the clock starts, but not semel's own connections for leases.
//
// The clock starts when the store is open and the consumer is set up, before it joins
// a group or fetches anything. It stops when the broker, asked over another connection,
// reports every message as acknowledged. Without a broker it runs from the first call
// to the last return, and includes making each message.
//
// A run fails unless each message had its effect exactly once, in its key's order.
// The effect is a row in a ledger for a transaction, and a count in memory otherwise.
//
// The ceiling is the baseline's consumer on semel's backlog with no store and no ledger. For a
// batched inbox it is the same code, ledger included, without the statement for the keys.
// Allocations and peak memory are the whole process's while the clock runs: client
// libraries count, and servers don't. Memory is heap and stacks, above the level at the start.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
)

type options struct {
	cases, only, from, chart string
	cpuProfile, tuning       string
	runs, messages, keys     int
	list, json, markdown     bool
}

func main() {
	log.SetFlags(0)
	var o options
	flag.StringVar(&o.cases, "case", "", "cases or groups, comma-separated, or all (default headline)")
	flag.BoolVar(&o.list, "list", false, "list the cases and run nothing")
	flag.IntVar(&o.runs, "runs", 3, "runs of each side; a case whose sides are close makes five times as many")
	flag.IntVar(&o.messages, "messages", 0, "messages in a run, instead of each case's own number; its other sizes follow in proportion")
	flag.IntVar(&o.keys, "keys", 0, "keys in a large store, instead of each case's own number")
	flag.StringVar(&o.tuning, "tuning", "", "take each baseline's workers and batch from this `file` of -json lines, and skip its sweep")
	flag.StringVar(&o.only, "only", "", "with the value semel, skip the baseline and the ceiling")
	flag.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of semel's last run to this `file`")
	flag.BoolVar(&o.json, "json", false, "print a line of JSON for each case")
	flag.BoolVar(&o.markdown, "markdown", false, "print one table, as Markdown")
	flag.StringVar(&o.chart, "chart", "", "draw the ratios into this SVG or PNG `file`: the headline cases', if there are any")
	flag.StringVar(&o.from, "from", "", "run nothing, and report on this `file` of -json lines; a case's last line counts")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("bench: unexpected argument %q: name cases with -case", flag.Arg(0))
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, os.Stdout)
	stop()
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func (o options) validate() error {
	switch {
	case o.runs < 1 || o.messages < 0 || o.keys < 0:
		return errors.New("-runs, -messages and -keys must be positive")
	case o.only != "" && o.only != "semel":
		return fmt.Errorf("-only is %q: the one value it takes is semel", o.only)
	case o.json && o.markdown:
		return errors.New("-json and -markdown both print to standard output: save the JSON, then use -from")
	}
	return nil
}

func run(ctx context.Context, o options, out io.Writer) error {
	if err := o.validate(); err != nil {
		return err
	}
	if o.cases == "" {
		o.cases = headline
		if o.list || o.from != "" {
			o.cases = "all"
		}
	}
	chosen, err := selectCases(o.cases)
	if err != nil {
		return err
	}
	if o.list {
		return printCases(out, chosen)
	}

	var results []result
	report := func(r result) error {
		results = append(results, r)
		if o.json {
			return printJSON(out, r)
		}
		return nil
	}
	if o.from != "" {
		err = readResults(o.from, chosen, report)
	} else {
		err = runCases(ctx, o, chosen, report)
	}
	if o.markdown {
		err = errors.Join(err, printMarkdown(out, results))
	} else if !o.json {
		err = errors.Join(err, printTables(out, results))
	}
	if o.chart != "" {
		err = errors.Join(err, drawChart(o.chart, results))
	}
	return err
}

// runCases carries on after a case that fails, and returns every failure.
func runCases(ctx context.Context, o options, chosen []benchCase, report func(result) error) (failures error) {
	lab := newLab(o)
	defer func() { failures = errors.Join(failures, lab.close()) }()
	if o.tuning != "" {
		lab.saved = map[string]result{}
		err := readResults(o.tuning, chosen, func(r result) error {
			lab.saved[r.Case] = r
			return nil
		})
		if err != nil {
			return err
		}
	}
	for i, c := range chosen {
		log.Printf("[%d/%d] %s: %s", i+1, len(chosen), c.name, c.about)
		r, err := lab.compare(ctx, c)
		if err == nil {
			log.Printf("  %s", r.summary())
			err = report(r)
		}
		if err != nil {
			log.Printf("  FAILED: %v", err)
			failures = errors.Join(failures, fmt.Errorf("%s: %w", c.name, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return failures
}
