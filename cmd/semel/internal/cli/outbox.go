package cli

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/outbox"
)

func addOutboxFlag(flags *pflag.FlagSet, table *string) {
	flags.StringVar(table, "outbox", "", "the outbox's `TABLE`, if its Options.Table names one")
}

// An eventChoice is the events that a verb is to work on.
type eventChoice struct {
	ids []int64
	all bool
}

func (c *eventChoice) parse(verb string, args []string) error {
	for _, arg := range args {
		id, err := strconv.ParseInt(arg, 10, 64)
		if err != nil || id < 1 {
			return fmt.Errorf("%q is not an event's ID: give the numbers that `semel outbox list` prints", arg)
		}
		c.ids = append(c.ids, id)
	}
	if c.all == (len(c.ids) > 0) {
		return fmt.Errorf("%s needs either IDs or --all", verb)
	}
	c.ids = slices.Compact(slices.Sorted(slices.Values(c.ids)))
	return nil
}

// entries yields the chosen events. With --all, those are the ones that have failed.
func (c *eventChoice) entries(ctx context.Context, box *outbox.Table) iter.Seq2[*outbox.Entry, error] {
	if c.all {
		return box.Failed(ctx)
	}
	return func(yield func(*outbox.Entry, error) bool) {
		for _, id := range c.ids {
			if !yield(box.Find(ctx, id)) {
				return
			}
		}
	}
}

func (a *app) outboxCommand() *cobra.Command {
	parent := &cobra.Command{
		Use: "outbox", Short: "Measure the outbox; list, show, retry or discard events that can't be sent", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("outbox needs a verb: status, list, show, retry or discard")
		},
	}
	var (
		table        string
		chosen       eventChoice
		waiting, yes bool
	)
	addOutboxFlag(parent.PersistentFlags(), &table)
	verb := func(use, short string, run func(context.Context, *outbox.Table) error) *cobra.Command {
		cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withOutbox(cmd.Context(), existing, table, func(box *outbox.Table) error { return run(cmd.Context(), box) })
		}}
		parent.AddCommand(cmd)
		return cmd
	}
	verbOnEvents := func(name, short string, run func(context.Context, *outbox.Table) error) *cobra.Command {
		cmd := verb(name+" [ID...]", short, run)
		cmd.Args = func(_ *cobra.Command, args []string) error { return chosen.parse(name, args) }
		cmd.Flags().BoolVar(&chosen.all, "all", false, "every event that list prints")
		return cmd
	}

	verb("status", "Print the backlog, its age, and which instance relays", a.printOutboxStatus)
	verb("list", "Print a line for each event that has failed", func(ctx context.Context, box *outbox.Table) error {
		entries := box.Failed(ctx)
		if waiting {
			entries = box.All(ctx)
		}
		return a.printEvents(ctx, entries, a.listEvent)
	}).Flags().BoolVar(&waiting, "all", false, "also those that only wait")
	verbOnEvents("show", "Print events in full, with headers and body", func(ctx context.Context, box *outbox.Table) error {
		return a.printEvents(ctx, chosen.entries(ctx, box), a.showEvent)
	})
	verbOnEvents("retry", "Have the relay send failed events again", func(ctx context.Context, box *outbox.Table) error {
		return a.releaseEvents(ctx, chosen.entries(ctx, box), box.Retry, "retried", true)
	})
	verbOnEvents("discard", "Delete failed events for good, so that those behind them go on", func(ctx context.Context, box *outbox.Table) error {
		return a.releaseEvents(ctx, chosen.entries(ctx, box), box.Discard, "discarded", yes)
	}).Flags().BoolVarP(&yes, "yes", "y", false, "confirm discarding more than one event")
	return parent
}

func (a *app) withOutbox(ctx context.Context, options open.StoreOptions, table string, use func(*outbox.Table) error) error {
	return a.withStore(ctx, options, func(s *open.Backend) error {
		var box *outbox.Table
		err := a.connect(ctx, func() (err error) {
			box, err = s.Outbox(ctx, outbox.Options{Table: table, Inspect: options.Inspect})
			return err
		})
		if err != nil {
			return err
		}
		return use(box)
	})
}

// eachEvent starts over after an outage, and passes over what it has seen, as IDs come in order.
// It goes on past an ID that names no event, and reports that at the end.
func (a *app) eachEvent(ctx context.Context, entries iter.Seq2[*outbox.Entry, error], use func(*outbox.Entry)) error {
	var last int64
	var missing error
	err := a.retry(ctx, func() error {
		missing = nil
		for entry, err := range entries {
			switch {
			case errors.Is(err, outbox.ErrNotFound):
				missing = errors.Join(missing, err)
			case err != nil:
				return err
			case entry.ID > last:
				last = entry.ID
				use(entry)
			}
		}
		return nil
	})
	return errors.Join(missing, err)
}

func (a *app) printEvents(ctx context.Context, entries iter.Seq2[*outbox.Entry, error], show func(*outbox.Entry)) error {
	none := true
	err := a.eachEvent(ctx, entries, func(entry *outbox.Entry) {
		none = false
		show(entry)
	})
	if none && err == nil && !a.json {
		a.note("no such events are in the outbox")
	}
	return err
}

// releaseEvents changes nothing unless every chosen event has failed. Only a discard needs confirming.
func (a *app) releaseEvents(
	ctx context.Context, entries iter.Seq2[*outbox.Entry, error], release func(context.Context, ...int64) (int, error), past string, confirmed bool,
) error {
	var ids []int64
	var healthy error
	err := a.eachEvent(ctx, entries, func(entry *outbox.Entry) {
		if ids = append(ids, entry.ID); entry.Reason == "" {
			healthy = errors.Join(healthy, fmt.Errorf("event %d has not failed: it is waiting its turn", entry.ID))
		}
	})
	if err := errors.Join(err, healthy); err != nil {
		return err
	}
	if len(ids) > 1 && !confirmed {
		return fmt.Errorf("this would delete %d events for good: confirm with --yes", len(ids))
	}

	released := 0
	for some := range slices.Chunk(ids, 10_000) {
		if err = a.retry(ctx, func() error {
			n, err := release(ctx, some...)
			released += n
			return err
		}); err != nil {
			break
		}
	}
	a.result(map[string]int{past: released}, func() { a.line("%s %s", past, text.Plural(released, "event")) })
	return err
}
