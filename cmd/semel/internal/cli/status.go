package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/internal/status"
	"github.com/semel-go/semel/internal/text"
)

func (a *app) statusCommand() *cobra.Command {
	var quick bool
	cmd := &cobra.Command{
		Use: "status", Short: "Say what each consumer is doing, its lag, and what holds it up", Args: cobra.NoArgs,
		Long: "Say what each consumer is doing, its lag, and what holds it up. Then count its records by state and its dead letters\n" +
			"by reason, for which it reads them all. Without --name it covers every consumer in the store.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if quick && a.storeURL == "" {
				return errNoStore
			}
			return a.withEither(cmd.Context(), func(s *open.Backend) error { return a.status(cmd.Context(), a.system(s), quick) })
		},
	}
	cmd.Flags().BoolVar(&quick, "quick", false, "count no records or letters, and answer at once")
	return cmd
}

func (a *app) status(ctx context.Context, system *ops.System, quick bool) error {
	read, stop := a.progress("records read")
	summaries, err := system.Summarize(ctx, a.name, !quick, read)
	stop()
	if len(summaries) == 0 && err == nil {
		a.note("the store knows of no consumer")
	}
	for _, s := range summaries {
		if !quick && !ops.Failed(err) {
			var lettersErr error
			s.DeadLetters, _, lettersErr = system.CountLetters(ctx, s.Consumer)
			err = errors.Join(err, lettersErr)
		}
		a.result(s, func() { a.printSummary(s) })
	}
	return err
}

func (a *app) printSummary(s *ops.Summary) {
	a.gap()
	a.row("consumer", s.Consumer)
	if s.Activity != nil {
		a.printActivity(s.Activity)
	}
	if s.Records != nil {
		for _, state := range ops.RecordStates {
			a.row("records "+string(state), strconv.Itoa(s.Records[state]))
		}
		oldest := "none"
		if c := s.OldestClaim; c != nil {
			oldest = fmt.Sprintf("since %s, by %s, on %s, record %s", when(c.Since), c.Holder, c.Topic, c.Record)
		}
		a.row("oldest live claim", oldest)
		a.row("purge backlog", strconv.Itoa(*s.PurgeBacklog))
	}
	for _, role := range slices.Sorted(maps.Keys(s.Owners)) {
		a.row("owner of "+role, s.Owners[role])
	}
	if s.DeadLetters != nil && len(s.DeadLetters) == 0 {
		a.row("dead letters", "0")
	}
	for _, reason := range slices.Sorted(maps.Keys(s.DeadLetters)) {
		a.row("dead letters "+string(reason), strconv.Itoa(s.DeadLetters[reason]))
	}
}

func (a *app) printActivity(activity *ops.Activity) {
	a.field("state", withWhy(activity.State, activity.Why))
	if activity.Lag != nil {
		a.row("lag", fmt.Sprintf("%s unfinished, %d of them fetched", text.Plural(int(*activity.Lag), "message"), activity.Held))
		a.row("throughput", fmt.Sprintf("%.1f a second", activity.PerSecond))
		a.row("lanes retrying", strconv.Itoa(activity.Retrying))
	}
	if activity.Parked > 0 {
		a.row("lanes parked", strconv.Itoa(activity.Parked))
	}
	if m := activity.Oldest; m != nil && !slices.ContainsFunc(activity.Failing, func(f status.Message) bool { return f.Position == m.Position }) {
		a.printHeld("oldest unfinished", m)
	}
	for _, m := range activity.Failing {
		a.printHeld("held up by", &m)
	}
	for _, i := range activity.Instances {
		if i.State == status.Gone {
			i.Why = fmt.Sprintf("%s (last report %v ago)", i.Why, seconds(i.ReportSeconds))
		}
		a.field("instance", i.Instance+" "+withWhy(i.State, i.Why))
	}
}

func withWhy(state status.State, why string) string {
	if why == "" {
		return string(state)
	}
	return fmt.Sprintf("%s: %s", state, why)
}

func (a *app) printHeld(label string, m *status.Message) {
	line := fmt.Sprintf("%s, key %q", m.Position, m.Key)
	if m.Lane != "" {
		line += fmt.Sprintf(", lane %q with %d behind it", m.Lane, m.Behind)
	}
	a.row(label, fmt.Sprintf("%s, held for %v, %s", line, seconds(m.Seconds), text.Plural(m.Attempts, "failed attempt")))
	a.field("  error", m.Error)
}

func seconds(s float64) text.Duration { return text.Duration(s * float64(time.Second)) }
