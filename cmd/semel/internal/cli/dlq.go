package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/internal/text"
)

func (a *app) dlqCommand() *cobra.Command {
	dlq := &cobra.Command{
		Use: "dlq", Short: "List, show, replay or discard dead letters", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("dlq needs a verb: list, show, replay or discard")
		},
	}
	var (
		s      selection
		action ops.Action
		yes    bool
	)
	verb := func(use, short string, explicit bool, run func(context.Context) error) *cobra.Command {
		cmd := &cobra.Command{Use: use + " [ID...]", Short: short, RunE: func(cmd *cobra.Command, ids []string) error {
			if err := s.complete(cmd, ids, explicit); err != nil {
				return err
			}
			action.Selection = s.Selection
			switch err := checkAction(cmd.Flags(), &action); {
			case err != nil:
				return err
			case a.name == "":
				return errNoName
			case a.brokerURL == "":
				return errNoBroker
			}
			return run(cmd.Context())
		}}
		s.addFlags(cmd.Flags())
		dlq.AddCommand(cmd)
		return cmd
	}

	verb("list", "Print a line for each letter that is waiting", false, func(ctx context.Context) error {
		return a.printLetters(ctx, s.Selection, func(l *consumer.Letter) { a.result(summarize(l), func() { a.letterRow(l) }) })
	})
	verb("show", "Print letters in full, with headers and body", true, func(ctx context.Context) error {
		return a.printLetters(ctx, s.Selection, a.showLetter)
	})
	replay := verb("replay", "Send letters back to their consumer", true, func(ctx context.Context) error { return a.replay(ctx, action) })
	discard := verb("discard", "Remove letters for good", true, func(ctx context.Context) error { return a.discard(ctx, action, yes) })
	for _, cmd := range []*cobra.Command{replay, discard} {
		cmd.Flags().BoolVar(&action.DryRun, "dry-run", false, "list the letters, and change nothing")
		cmd.Flags().BoolVarP(&yes, "yes", "y", false, "confirm discarding more than one letter; a replay needs none")
	}
	replay.Flags().StringVar(&action.NewKey, "new-key", "", "run one letter as new work under this `KEY`, as a mismatch needs")
	replay.Flags().Float64Var(&action.Rate, "rate", 0, "send at most `N` letters a second")
	replay.Flags().IntVar(&action.Limit, "limit", 0, "send only the first `N` of the selected letters")
	return dlq
}

func checkAction(flags *pflag.FlagSet, action *ops.Action) error {
	switch {
	case flags.Changed("new-key") && (action.NewKey == "" || len(action.IDs) != 1):
		return errors.New("--new-key needs a key, and the ID of one letter")
	case flags.Changed("rate") && (!(action.Rate > 0) || math.IsInf(action.Rate, 0)):
		return fmt.Errorf("--rate is %v: give the letters a second, such as 50 or 0.5", action.Rate)
	case flags.Changed("limit") && action.Limit < 1:
		return fmt.Errorf("--limit is %d: give 1 or more", action.Limit)
	}
	return nil
}

func (a *app) printLetters(ctx context.Context, s ops.Selection, show func(*consumer.Letter)) error {
	none := true
	err := a.system(nil).EachLetter(ctx, a.name, s, func(l *consumer.Letter) error {
		none = false
		show(l)
		return a.err
	})
	if none && err == nil && !a.json {
		a.note("no such dead letters are waiting")
	}
	return err
}

func (a *app) replay(ctx context.Context, action ops.Action) error {
	outcome, err := a.act(ctx, a.system(nil).Replay, action, "replay", "replayed")
	if outcome.Lanes > 0 && !action.DryRun && !ops.Failed(err) {
		a.note("asked for the release of %s: the consumer runs a lane's letters in order, at its own pace, and removes each once it has run",
			text.Plural(outcome.Lanes, "closed lane"))
	}
	if outcome.Mismatches == 0 {
		return err
	}
	left := fmt.Errorf("left %s whose key was done with another payload (mismatch); to run one as new work: %s",
		text.Plural(outcome.Mismatches, "letter"), a.suggest("dlq replay", "ID", "--new-key", "KEY"))
	// Only those who asked for a mismatch by name have not got what they asked for.
	if len(action.IDs) > 0 || action.Key != "" || slices.Contains(action.Reasons, consumer.ReasonMismatch) {
		return errors.Join(err, left)
	}
	a.note("%v", left)
	return err
}

func (a *app) discard(ctx context.Context, action ops.Action, yes bool) (err error) {
	system := a.system(nil)
	if !yes && !action.DryRun && len(action.IDs) != 1 {
		selected, only := 0, ""
		err = system.EachLetter(ctx, a.name, action.Selection, func(l *consumer.Letter) error {
			selected, only = selected+1, l.ID
			return nil
		})
		switch {
		case selected > 1:
			return errors.Join(err, fmt.Errorf("this would remove %d dead letters for good: look with --dry-run, and confirm with --yes", selected))
		case ops.Failed(err):
			return err
		case selected == 0:
			if !a.json {
				a.line("discarded 0 dead letters")
			}
			return err
		}
		action.IDs = []string{only}
	}
	_, discardErr := a.act(ctx, system.Discard, action, "discard", "discarded")
	return errors.Join(err, discardErr)
}

// act carries an action out, and says what was done.
func (a *app) act(
	ctx context.Context, do func(context.Context, string, ops.Action) (ops.Outcome, error), action ops.Action, verb, past string,
) (ops.Outcome, error) {
	if action.DryRun {
		past = "would " + verb
	}
	if a.json || action.DryRun {
		action.Progress = func(letters []*consumer.Letter) error {
			for _, l := range letters {
				summary := summarize(l)
				summary.Action = past
				a.result(summary, func() { a.letterRow(l) })
			}
			return a.flush()
		}
	}
	outcome, err := do(ctx, a.name, action)
	if !a.json && (outcome.Done > 0 || !ops.Failed(err)) {
		a.line("%s %s", past, text.Plural(outcome.Done, "dead letter"))
	}
	return outcome, err
}
