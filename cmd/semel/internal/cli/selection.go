package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/internal/text"
)

// A selection is the flags that choose dead letters.
type selection struct {
	ops.Selection
	reasons              []string
	olderThan, newerThan text.Duration
	all                  bool
}

func (s *selection) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&s.reasons, "reason", nil, fmt.Sprintf("only letters with one of these `REASONS`: %v", ops.Reasons))
	flags.StringVar(&s.Key, "key", "", "only letters with this key")
	flags.StringVar(&s.Lane, "lane", "", "only letters of the closed lane with this `ID`, which the log and dlq show give")
	flags.StringVar(&s.Error, "error", "", "only letters whose error holds this `TEXT`, in any letter case")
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
	for _, typed := range s.reasons {
		reason := consumer.Reason(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(typed)), "-", "_"))
		if !slices.Contains(ops.Reasons, reason) {
			return fmt.Errorf("--reason %q is none of %v", typed, ops.Reasons)
		}
		s.Reasons = append(s.Reasons, reason)
	}
	if s.olderThan > 0 {
		s.Before = time.Now().Add(-time.Duration(s.olderThan))
	}
	if s.newerThan > 0 {
		s.After = time.Now().Add(-time.Duration(s.newerThan))
	}
	for _, typed := range ids {
		id := strings.ToLower(strings.TrimSpace(typed))
		if !letter.IsID(id) {
			return fmt.Errorf("%q is not a letter's ID, which is 20 hexadecimal digits; to select by key, use --key", typed)
		}
		if !slices.Contains(s.IDs, id) {
			s.IDs = append(s.IDs, id)
		}
	}
	switch {
	case s.all && len(ids) > 0:
		return errors.New("give IDs or --all, not both")
	case explicit && !s.all && !filtered && len(ids) == 0:
		return errors.New("say which letters: give IDs, a filter (--reason, --key, --lane, --error, --older-than, --newer-than) or --all")
	}
	return nil
}
