package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/store"
)

func (a *app) listCommand() *cobra.Command {
	var (
		typed []string
		limit int
	)
	cmd := &cobra.Command{
		Use: "list", Short: "Print a line for each record in a state", Args: cobra.NoArgs,
		Long: "Print a line for each record in the given states, or else for each that is not done. Give a record's ID to explain.\n" +
			"It reads the whole store, in no order. Without --name it covers every consumer there.",
	}
	cmd.Flags().StringSliceVar(&typed, "state", nil, fmt.Sprintf("only records in one of these `STATES`: %v", ops.RecordStates))
	cmd.Flags().IntVar(&limit, "limit", 0, "stop after `N` records")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		states, err := readStates(typed)
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("limit") && limit < 1 {
			return fmt.Errorf("--limit is %d: give 1 or more", limit)
		}
		return a.withStore(cmd.Context(), existing, func(s *open.Backend) error { return a.list(cmd.Context(), a.system(s), states, limit) })
	}
	return cmd
}

func readStates(typed []string) (states []ops.State, err error) {
	if len(typed) == 0 {
		return []ops.State{ops.Held, ops.Abandoned, ops.Released, ops.DeadLettered}, nil
	}
	for _, word := range typed {
		state := ops.State(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(word)), "_", "-"))
		if !slices.Contains(ops.RecordStates, state) {
			return nil, fmt.Errorf("--state %q is none of %v", word, ops.RecordStates)
		}
		states = append(states, state)
	}
	return states, nil
}

func (a *app) list(ctx context.Context, system *ops.System, states []ops.State, limit int) error {
	read, stop := a.progress("records read")
	defer stop()
	printed := map[store.ID]bool{} // An outage makes it start over.
	err := system.EachRecord(ctx, a.name, func() { read.Store(0) }, func(r store.Record) (more bool) {
		if read.Add(1); notes.IsNote(r.Scope) || !slices.Contains(states, ops.StateOf(r)) || printed[r.ID] {
			return true
		}
		printed[r.ID] = true
		e := ops.ExplainRecord("", r)
		e.Next = ""
		a.result(e, func() {
			const topicWidth, detailWidth = 32, 80
			a.heading("RECORD", "CONSUMER", "STATE", "AGE", "TOPIC", "HOLDER OR ERROR")
			a.row(e.Record, e.Consumer, string(e.State), text.Duration(max(time.Since(e.Since), 0)).String(),
				text.Short(e.Topic, topicWidth), text.Short(cmp.Or(e.Holder, e.Error, "-"), detailWidth))
		})
		return a.err == nil && len(printed) != limit
	})
	if len(printed) == 0 && err == nil && !a.json {
		a.note("no record is in the states %v", states)
	}
	return err
}
