// Command faults runs real consumer processes against real servers, injects faults from a
// seeded schedule, and checks the ledger, the dead letters and the broker. See docs/faults.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/internal/testing/servers"
)

func main() {
	becomeWorkerIfAsked()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "faults:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	long := flag.Bool("long", false, "send over a million messages through over 500 faults")
	seed := flag.Uint64("seed", uint64(rand.Uint32()), "seed of the payments and the faults")
	only := flag.String("run", "", "run only the combinations whose name matches this `regexp`")
	parallel := flag.Int("parallel", 4, "combinations that run at once")
	flag.Parse()
	if flag.NArg() > 0 || *parallel < 1 {
		return errors.New("it takes no arguments, and -parallel is at least 1")
	}
	plans, err := choosePlans(*only, *seed, *long)
	if err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// This server stands for the far side, which never crashes, so it needn't wait for the disk.
	outside, err := servers.StartPostgres("synchronous_commit=off")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, outside.Close()) }()

	fmt.Fprintf(os.Stderr, "Seed %d: %d combinations, %d at once\n", *seed, len(plans), *parallel)
	results := runTrials(ctx, plans, *seed, site{postgres: outside.URL}, *parallel, os.Stderr)
	if len(results) < len(plans) {
		err = fmt.Errorf("interrupted after %d of %d combinations", len(results), len(plans))
	}
	writeTable(os.Stdout, results)
	for _, r := range results {
		if !r.passed() {
			err = errors.Join(err, fmt.Errorf("%sRun it again with: go run ./faults -long=%t -seed %d -run '^%s$'",
				r.failure(), *long, *seed, r.combination))
		}
	}
	return err
}

func choosePlans(only string, seed uint64, long bool) ([]plan, error) {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	payments, faults := 10_000, 14
	if long {
		payments, faults = 50_000, 25
	}
	var plans []plan
	for _, c := range combinations {
		if pattern.MatchString(c.String()) {
			plans = append(plans, newPlan(c, seed, payments, faults))
		}
	}
	if len(plans) == 0 {
		return nil, fmt.Errorf("-run %q matches none of %v", only, combinations)
	}
	return plans, nil
}

// runTrials returns the results in the order of the plans, without those that ctx cut short.
func runTrials(ctx context.Context, plans []plan, seed uint64, at site, parallel int, progress io.Writer) []*result {
	results, logger := make([]*result, len(plans)), log.New(progress, "", 0)
	var trials errgroup.Group
	trials.SetLimit(parallel)
	for i, p := range plans {
		trials.Go(func() error {
			if ctx.Err() != nil {
				return nil
			}
			start := time.Now()
			if r := runTrial(ctx, p, seed, at); ctx.Err() == nil {
				results[i] = &r
				logger.Printf("%-6s %s (%.0f s)", r.outcome(), p.combination, time.Since(start).Seconds())
			}
			return nil
		})
	}
	_ = trials.Wait() // each trial's error is in its result
	return slices.DeleteFunc(results, func(r *result) bool { return r == nil })
}
