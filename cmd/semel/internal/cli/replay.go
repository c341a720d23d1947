package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/pflag"
	"golang.org/x/time/rate"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/text"
)

// replayOptions are the flags that only dlq replay has.
type replayOptions struct {
	newKey string
	rate   float64
	limit  int
}

func (o *replayOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.newKey, "new-key", "", "run one letter as new work under this `KEY`, as a mismatch needs")
	flags.Float64Var(&o.rate, "rate", 0, "send at most `N` letters a second")
	flags.IntVar(&o.limit, "limit", 0, "send only the first `N` of the selected letters")
}

func (o *replayOptions) check(flags *pflag.FlagSet, s *selection) error {
	switch {
	case flags.Changed("new-key") && (o.newKey == "" || len(s.ids) != 1):
		return errors.New("--new-key needs a key, and the ID of one letter")
	case flags.Changed("rate") && (!(o.rate > 0) || math.IsInf(o.rate, 0)):
		return fmt.Errorf("--rate is %v: give the letters a second, such as 50 or 0.5", o.rate)
	case flags.Changed("limit") && o.limit < 1:
		return fmt.Errorf("--limit is %d: give 1 or more", o.limit)
	}
	return nil
}

// replay lists the letters to plan their order, and then again to send them.
func (a *app) replay(ctx context.Context, letters consumer.DeadLetters, s *selection, how replayOptions, dryRun bool) error {
	var order replayOrder
	mismatches := 0
	listErr := a.each(ctx, letters, s, func(l *consumer.Letter) error {
		if how.newKey != "" && how.newKey == l.Message.Key && l.Reason == consumer.ReasonMismatch {
			return errors.New("--new-key is the key that the letter has already, which is done with another payload")
		}
		if how.rekey(l); letter.CheckReplay(l) != nil {
			mismatches++
		} else {
			order.add(l)
		}
		return nil
	})

	b := batch{app: a, apply: letters.Replay, verb: "replay", past: "replayed", dryRun: dryRun}
	send, lanes := b.add, map[string]bool{}
	if how.rate > 0 && !dryRun {
		send = b.addAtRate(how.rate)
	}
	if !isFatal(listErr) {
		if err := order.each(ctx, letters, how.limit, func(l *consumer.Letter) error {
			how.rekey(l)
			lanes[l.Lane] = true
			return send(ctx, l)
		}); err != nil {
			listErr = err
		}
	}
	err := b.finish(ctx, listErr)
	if delete(lanes, ""); len(lanes) > 0 && !dryRun && !isFatal(err) {
		a.note("asked for the release of %s: the consumer runs a lane's letters in order, at its own pace, and removes each once it has run",
			text.Plural(len(lanes), "closed lane"))
	}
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

func (o *replayOptions) rekey(l *consumer.Letter) {
	if o.newKey != "" {
		l.Rekey(o.newKey)
	}
}

// addAtRate returns an add that sends a twentieth of a second's letters at a time, or one.
func (b *batch) addAtRate(perSecond float64) func(context.Context, *consumer.Letter) error {
	group := int(min(max(perSecond/20, 1), 10_000))
	limiter := rate.NewLimiter(rate.Limit(perSecond), group)
	return func(ctx context.Context, l *consumer.Letter) error {
		if len(b.letters) == 0 {
			if err := limiter.WaitN(ctx, group); err != nil {
				return err
			}
		}
		if err := b.add(ctx, l); err != nil || len(b.letters) < group {
			return err
		}
		return b.send(ctx)
	}
}
