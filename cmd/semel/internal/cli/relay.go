package cli

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
)

func (a *app) relayCommand() *cobra.Command {
	var table string
	lease := text.Duration(store.DefaultLease)
	cmd := &cobra.Command{Use: "relay", Short: "Send the outbox's events to the broker, until stopped", Args: cobra.NoArgs}
	addOutboxFlag(cmd.Flags(), &table)
	cmd.Flags().Var(&lease, "lease", "how soon another instance takes over if this one dies")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if time.Duration(lease) < store.MinLease {
			return fmt.Errorf("--lease is %v: give at least %v", lease, store.MinLease)
		}
		options := open.StoreOptions{Store: store.Options{Lease: time.Duration(lease)}}
		return a.withBroker(cmd.Context(), nil, func(broker *open.Source) error {
			return a.withOutbox(cmd.Context(), options, table, func(box *outbox.Table) error {
				// A relay that is asked to stop lets go, so that the next needn't wait for its lease.
				ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
				defer stop()
				a.note("relaying %s, or standing by for the instance that does", box.Name())
				return box.Run(ctx, broker.Publisher)
			})
		})
	}
	return cmd
}
