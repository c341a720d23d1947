package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/ops"
)

// asked is what pause and resume print.
type asked struct {
	Consumer      string `json:"consumer"`
	Paused        bool   `json:"paused"`
	SpendAttempts bool   `json:"spend_attempts,omitempty"`
}

func (a *app) pauseCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use: "pause", Short: "Stop every instance of a consumer from starting handlers", Args: cobra.NoArgs,
		Long: "Stop every instance of a consumer from starting handlers, within a few seconds and until resume, also after a restart.\n" +
			"Running handlers finish. The instances keep their partitions, and nothing is lost.",
	}
	cmd.Flags().StringVar(&reason, "reason", "", "`TEXT` that status and the console show")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.control(cmd.Context(), func(system *ops.System) error { return system.Pause(cmd.Context(), a.name, reason) },
			asked{Consumer: a.name, Paused: true}, "paused: within a few seconds no instance starts a handler, until: "+a.suggest("resume"))
	}
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	var spend bool
	cmd := &cobra.Command{Use: "resume", Short: "End a pause, or what a consumer takes for an outage", Args: cobra.NoArgs}
	cmd.Flags().BoolVar(&spend, "spend-attempts", false, "the messages that are failing now are bad, and no outage: let them become dead letters")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		said := "resumed: every instance goes on within a few seconds"
		if spend {
			said = "resumed: the messages that are held now spend their attempts, and become dead letters if they keep failing"
		}
		return a.control(cmd.Context(), func(system *ops.System) error { return system.Resume(cmd.Context(), a.name, spend) },
			asked{Consumer: a.name, SpendAttempts: spend}, said)
	}
	return cmd
}

// control asks something of a consumer. It warns if none runs, as a mistyped name would go unnoticed.
func (a *app) control(ctx context.Context, ask func(*ops.System) error, result asked, said string) error {
	if a.name == "" {
		return errNoName
	}
	return a.withStore(ctx, existing, func(s *open.Backend) error {
		system := a.system(s)
		if err := ask(system); err != nil {
			return err
		}
		a.result(result, func() { a.line("%s", said) })
		activities, err := system.Activities(ctx, a.name)
		if err == nil && activities[0].Lag == nil {
			a.note("no running instance of %q reports to this store: check --name and --store", a.name)
		}
		return err
	})
}
