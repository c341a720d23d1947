package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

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
		how         replayOptions
	)
	verb := func(use, short string, explicit bool, run func(context.Context, consumer.DeadLetters) error) *cobra.Command {
		cmd := &cobra.Command{Use: use + " [ID...]", Short: short, RunE: func(cmd *cobra.Command, ids []string) error {
			if err := s.complete(cmd, ids, explicit); err != nil {
				return err
			}
			if err := how.check(cmd.Flags(), &s); err != nil {
				return err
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
		return a.replay(ctx, letters, &s, how, dryRun)
	})
	discard := verb("discard", "Remove letters for good", true, func(ctx context.Context, letters consumer.DeadLetters) error {
		return a.discard(ctx, letters, &s, yes, dryRun)
	})
	for _, cmd := range []*cobra.Command{replay, discard} {
		cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list the letters, and change nothing")
		cmd.Flags().BoolVarP(&yes, "yes", "y", false, "confirm discarding more than one letter; a replay needs none")
	}
	how.addFlags(replay.Flags())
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

// maxHeldBytes bounds the letters that a batch holds. Large batches pay, since removing
// one costs JetStream a pass over all that is left.
const maxHeldBytes = 16 << 20

// sizeOf is about the memory that a letter takes.
func sizeOf(l *consumer.Letter) int {
	const emptyLetterBytes = 512
	return emptyLetterBytes + len(l.Error) + len(l.Message.Key) + l.Message.Size()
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
	b.letters = append(b.letters, l)
	if b.bytes += sizeOf(l); b.bytes < maxHeldBytes {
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
