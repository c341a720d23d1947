package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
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
		s           selection
		dryRun, yes bool
		newKey      string
	)
	verb := func(use, short string, explicit bool, run func(context.Context, consumer.DeadLetters) error) *cobra.Command {
		cmd := &cobra.Command{Use: use + " [ID...]", Short: short, RunE: func(cmd *cobra.Command, ids []string) error {
			if err := s.complete(cmd, ids, explicit); err != nil {
				return err
			}
			if cmd.Flags().Changed("new-key") && (newKey == "" || len(s.ids) != 1) {
				return errors.New("--new-key needs a key, and the ID of one letter")
			}
			return a.withDeadLetters(cmd.Context(), func(letters consumer.DeadLetters) error { return run(cmd.Context(), letters) })
		}}
		s.addFlags(cmd.Flags())
		dlq.AddCommand(cmd)
		return cmd
	}

	verb("list", "Print a line for each letter that is waiting", false, func(ctx context.Context, letters consumer.DeadLetters) error {
		return a.printLetters(ctx, letters, &s, func(l *consumer.Letter) { a.result(summarize(l), func() { a.letterRow(l) }) })
	})
	verb("show", "Print letters in full, with headers and body", true, func(ctx context.Context, letters consumer.DeadLetters) error {
		return a.printLetters(ctx, letters, &s, a.showLetter)
	})
	replay := verb("replay", "Send letters back to their consumer", true, func(ctx context.Context, letters consumer.DeadLetters) error {
		return a.replay(ctx, letters, &s, newKey, dryRun)
	})
	discard := verb("discard", "Remove letters for good", true, func(ctx context.Context, letters consumer.DeadLetters) error {
		return a.discard(ctx, letters, &s, yes, dryRun)
	})
	for _, cmd := range []*cobra.Command{replay, discard} {
		cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list the letters, and change nothing")
		cmd.Flags().BoolVarP(&yes, "yes", "y", false, "confirm discarding more than one letter; a replay needs none")
	}
	replay.Flags().StringVar(&newKey, "new-key", "", "run one letter as new work under this `KEY`, as a mismatch needs")
	return dlq
}

func (a *app) printLetters(ctx context.Context, letters consumer.DeadLetters, s *selection, show func(*consumer.Letter)) error {
	none := true
	err := a.each(ctx, letters, s, func(l *consumer.Letter) error {
		none = false
		show(l)
		return nil
	})
	if none && err == nil && !a.json {
		a.note("no such dead letters are waiting")
	}
	return err
}

func (a *app) replay(ctx context.Context, letters consumer.DeadLetters, s *selection, newKey string, dryRun bool) error {
	b := batch{app: a, apply: letters.Replay, verb: "replay", past: "replayed", dryRun: dryRun}
	mismatches := 0
	err := b.finish(ctx, a.each(ctx, letters, s, func(l *consumer.Letter) error {
		if newKey != "" {
			if newKey == l.Message.Key && l.Reason == consumer.ReasonMismatch {
				return errors.New("--new-key is the key that the letter has already, which is done with another payload")
			}
			l.Rekey(newKey)
		}
		if letter.CheckReplay(l) != nil {
			mismatches++
			return nil
		}
		return b.add(ctx, l)
	}))
	if mismatches == 0 {
		return err
	}
	left := fmt.Errorf("left %s whose key was done with another payload (mismatch); to run one as new work: %s",
		text.Plural(mismatches, "letter"), a.suggest("dlq replay", "ID", "--new-key", "KEY"))
	// Only those who asked for a mismatch by name have not got what they asked for.
	if len(s.ids) > 0 || s.key != "" || slices.Contains(s.reasons, string(consumer.ReasonMismatch)) {
		return errors.Join(err, left)
	}
	a.note("%v", left)
	return err
}

func (a *app) discard(ctx context.Context, letters consumer.DeadLetters, s *selection, yes, dryRun bool) error {
	b := batch{app: a, apply: letters.Discard, verb: "discard", past: "discarded", dryRun: dryRun}
	if yes || dryRun {
		return b.finish(ctx, a.each(ctx, letters, s, func(l *consumer.Letter) error { return b.add(ctx, l) }))
	}
	selected := 0
	err := a.each(ctx, letters, s, func(l *consumer.Letter) error {
		selected++
		b.letters = []*consumer.Letter{l}
		return nil
	})
	if selected > 1 {
		return errors.Join(err, fmt.Errorf("this would remove %d dead letters for good: look with --dry-run, and confirm with --yes", selected))
	}
	return b.finish(ctx, err)
}

// A batch gathers letters for Replay or Discard, within a bound on memory.
type batch struct {
	*app
	apply      func(context.Context, []*consumer.Letter) error
	verb, past string
	dryRun     bool

	letters     []*consumer.Letter
	bytes, done int
}

func (b *batch) add(ctx context.Context, l *consumer.Letter) error {
	// Large batches pay, since removing one costs JetStream a pass over all that is left.
	const maxBytes, emptyLetterBytes = 16 << 20, 512
	b.letters = append(b.letters, l)
	if b.bytes += emptyLetterBytes + len(l.Error) + len(l.Message.Key) + l.Message.Size(); b.bytes < maxBytes {
		return nil
	}
	return b.send(ctx)
}

func (b *batch) send(ctx context.Context) error {
	action := "would " + b.verb
	if !b.dryRun && len(b.letters) > 0 {
		if err := b.apply(ctx, b.letters); err != nil {
			return fmt.Errorf("%w\nit is safe to run this again", err)
		}
		action = b.past
	}
	if b.json || b.dryRun {
		for _, l := range b.letters {
			summary := summarize(l)
			summary.Action = action
			b.result(summary, func() { b.letterRow(l) })
		}
	}
	b.letters, b.bytes, b.done = nil, 0, b.done+len(b.letters)
	return b.flush()
}

// finish sends the rest, unless listing failed outright, and says what was done.
func (b *batch) finish(ctx context.Context, listErr error) error {
	var err error
	if !isFatal(listErr) {
		err = b.send(ctx)
	}
	switch count := text.Plural(b.done, "dead letter"); {
	case b.json:
	case b.dryRun:
		b.line("would %s %s", b.verb, count)
	default:
		b.line("%s %s", b.past, count)
	}
	return errors.Join(listErr, err)
}
