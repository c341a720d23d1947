package cli

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/internal/text"
)

func (a *app) explainCommand() *cobra.Command {
	return &cobra.Command{
		Use: "explain KEY|ID|POSITION", Short: "Say what became of a message, and what to do next", Args: oneKey,
		Long: "Say what became of a message, and what to do next. Name it by its key, its record's ID, its dead letter's ID,\n" +
			"or its position, such as payments/3/1041. With --broker it also reads the dead letters, where a mismatch shows.\n" +
			"Without --name it asks about every consumer that reports to the store.",
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withEither(cmd.Context(), func(s *open.Backend) error {
				found, err := a.system(s).Explain(cmd.Context(), args[0], a.names()...)
				for _, e := range found {
					a.result(e, func() { a.printExplanation(e) })
				}
				return err
			})
		},
	}
}

// names has the consumer that was named, if any.
func (a *app) names() []string {
	if a.name == "" {
		return nil
	}
	return []string{a.name}
}

func (a *app) printExplanation(e ops.Explanation) {
	a.gap()
	a.row("key", cmp.Or(e.Key, "-"))
	if e.Consumer != a.name {
		a.field("consumer", e.Consumer)
	}
	a.field("state", string(e.State))
	a.field("since", when(e.Since))
	a.field("topic", e.Topic)
	a.field("tenant", e.Tenant)
	a.field("position", e.Position)
	a.field("lane", e.Lane)
	a.field("record", e.Record)
	a.field("holder", e.Holder)
	a.field("lease ends", when(e.Until))
	if e.Attempts > 0 {
		a.field("attempts", strconv.Itoa(e.Attempts))
	}
	a.field("letter", e.Letter)
	a.field("reason", string(e.Reason))
	a.field("error", e.Error)
	if m := e.Mismatch; m != nil {
		a.field("first message", fmt.Sprintf("handled %s, as record %s; the store keeps only its fingerprint", cmp.Or(when(m.FirstDone), "earlier"), m.FirstRecord))
		a.field("this message", fmt.Sprintf("published %s, %s\n%s", cmp.Or(when(m.Published), "later"), text.Plural(m.Bytes, "byte"), m.Excerpt))
	}
	a.field("next", e.Next)
}
