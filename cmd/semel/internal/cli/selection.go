package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/text"
)

var reasons = []consumer.Reason{
	consumer.ReasonPermanent, consumer.ReasonExhausted, consumer.ReasonMismatch,
	consumer.ReasonNoKey, consumer.ReasonNoRoute, consumer.ReasonCrashLoop, consumer.ReasonParked, consumer.ReasonUnreadable,
}

// A selection is the dead letters that meet all of its conditions.
type selection struct {
	ids                  map[string]bool
	reasons              []string
	key, lane, errorText string
	olderThan, newerThan text.Duration
	all                  bool
}

func (s *selection) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&s.reasons, "reason", nil, fmt.Sprintf("only letters with one of these `REASONS`: %v", reasons))
	flags.StringVar(&s.key, "key", "", "only letters with this key")
	flags.StringVar(&s.lane, "lane", "", "only letters of the closed lane with this `ID`, which the log and dlq show give")
	flags.StringVar(&s.errorText, "error", "", "only letters whose error holds this `TEXT`, in any letter case")
	flags.Var(&s.olderThan, "older-than", "only letters older than this, such as 7d")
	flags.Var(&s.newerThan, "newer-than", "only letters newer than this, such as 2h")
	flags.BoolVar(&s.all, "all", false, "every letter")
}

// complete takes the IDs and checks the flags. With explicit set, something has
// to say which letters are meant.
func (s *selection) complete(cmd *cobra.Command, ids []string, explicit bool) error {
	filtered := false
	for _, name := range []string{"reason", "key", "lane", "error", "older-than", "newer-than"} {
		if f := cmd.Flag(name); f.Changed {
			// An unset shell variable must not widen the selection to everything.
			if f.Value.String() == "" || name == "reason" && len(s.reasons) == 0 {
				return fmt.Errorf("--%s is empty", name)
			}
			filtered = true
		}
	}
	for i, reason := range s.reasons {
		s.reasons[i] = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(reason)), "-", "_")
		if !slices.Contains(reasons, consumer.Reason(s.reasons[i])) {
			return fmt.Errorf("--reason %q is none of %v", reason, reasons)
		}
	}
	s.errorText, s.ids = strings.ToLower(s.errorText), map[string]bool{}
	for _, typed := range ids {
		id := strings.ToLower(strings.TrimSpace(typed))
		if !letter.IsID(id) {
			return fmt.Errorf("%q is not a letter's ID, which is 20 hexadecimal digits; to select by key, use --key", typed)
		}
		s.ids[id] = true
	}
	switch {
	case s.all && len(ids) > 0:
		return errors.New("give IDs or --all, not both")
	case explicit && !s.all && !filtered && len(ids) == 0:
		return errors.New("say which letters: give IDs, a filter (--reason, --key, --lane, --error, --older-than, --newer-than) or --all")
	}
	return nil
}

func (s *selection) matches(l *consumer.Letter, now time.Time) bool {
	age := text.Duration(now.Sub(l.Time))
	return (len(s.ids) == 0 || s.ids[l.ID]) &&
		(len(s.reasons) == 0 || slices.Contains(s.reasons, string(l.Reason))) &&
		(s.key == "" || s.key == l.Message.Key) &&
		(s.lane == "" || s.lane == l.Lane) &&
		(s.errorText == "" || strings.Contains(strings.ToLower(l.Error), s.errorText)) &&
		(s.olderThan == 0 || age > s.olderThan) &&
		(s.newerThan == 0 || age < s.newerThan)
}

// A shortfall is an error after which the letters that were found are still acted on.
type shortfall struct{ error }

// each calls visit with every selected letter. It goes past one that can't be
// read, and reports that, or an ID that it didn't find, as a [shortfall].
func (a *app) each(ctx context.Context, letters consumer.DeadLetters, s *selection, visit func(*consumer.Letter) error) error {
	read, stop := a.progress("dead letters read")
	defer stop()

	now, missing, unreadable := time.Now(), maps.Clone(s.ids), 0
	for l, err := range letters.List(ctx) {
		if errors.Is(err, letter.ErrUnreadable) {
			a.note("%v", err)
			unreadable++
			continue
		} else if err != nil {
			return err
		}
		if read.Add(1); !s.matches(l, now) {
			continue
		}
		if err := errors.Join(visit(l), a.err); err != nil {
			return err
		}
		if delete(missing, l.ID); len(s.ids) > 0 && len(missing) == 0 {
			return nil
		}
	}
	switch {
	case len(missing) > 0:
		return shortfall{fmt.Errorf("no such dead letter is waiting: %s; it may have been replayed or discarded",
			strings.Join(slices.Sorted(maps.Keys(missing)), ", "))}
	case unreadable > 0:
		return shortfall{fmt.Errorf("skipped %s", text.Plural(unreadable, "unreadable record"))}
	}
	return nil
}

// eachIfSetUp is each for verbs that also serve a consumer with no dead letters on
// the broker. It reports whether it looked.
func (a *app) eachIfSetUp(ctx context.Context, s *selection, visit func(*consumer.Letter)) (looked bool, err error) {
	if a.brokerURL == "" {
		return false, nil
	}
	err = a.withDeadLetters(ctx, func(letters consumer.DeadLetters) error {
		return a.each(ctx, letters, s, func(l *consumer.Letter) error { visit(l); return nil })
	})
	if errors.Is(err, letter.ErrNotSetUp) && a.readsStore() {
		a.note("%v", err)
		return false, nil
	}
	return !isFatal(err), err
}

func isFatal(err error) bool {
	_, partial := errors.AsType[shortfall](err)
	return err != nil && !partial
}
