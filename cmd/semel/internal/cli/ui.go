package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/console"
	"github.com/semel-go/semel/internal/localhttp"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
)

func (a *app) uiCommand() *cobra.Command {
	var (
		config console.Config
		port   uint16
		table  string
	)
	cmd := &cobra.Command{
		Use: "ui", Short: "Serve the console for a browser on this host, until stopped", Args: cobra.NoArgs,
		Long: "Serve the console for a browser on this host, until stopped. Open the address that it prints, which has a secret token.\n" +
			"Without --name it shows every consumer that reports to the store.",
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "the `PORT` on 127.0.0.1; the default is any free one")
	cmd.Flags().BoolVar(&config.ReadOnly, "read-only", false, "turn every action off")
	addOutboxFlag(cmd.Flags(), &table)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		config.Consumers, config.Logger = a.names(), slog.New(slog.NewTextHandler(a.stderr.Writer(), nil))
		return a.withEither(ctx, func(s *open.Backend) (err error) {
			if s != nil {
				config.Store = s.Store
				if config.Outboxes, err = outboxIfAny(ctx, s, table); err != nil {
					return err
				}
			}
			if a.brokerURL == "" {
				return a.serve(ctx, config, port)
			}
			return a.withBroker(ctx, nil, func(source *open.Source) error {
				config.Broker = source
				return a.serve(ctx, config, port)
			})
		})
	}
	return cmd
}

// outboxIfAny opens the outbox, which need not exist unless it was named.
func outboxIfAny(ctx context.Context, s *open.Backend, table string) ([]*outbox.Table, error) {
	box, err := s.Outbox(ctx, outbox.Options{Table: table, Inspect: true})
	if table == "" && (errors.Is(err, open.ErrNoOutbox) || errors.Is(err, store.ErrUnusable)) {
		return nil, nil
	}
	return []*outbox.Table{box}, err
}

func (a *app) serve(ctx context.Context, config console.Config, port uint16) error {
	handler, err := console.New(config)
	if err != nil {
		return err
	}
	listener, err := localhttp.Listen(port)
	if err != nil {
		return fmt.Errorf("%w; choose another --port", err)
	}
	a.result(map[string]string{"url": listener.URL()}, func() { a.line("The console is at %s", listener.URL()) })
	if err := a.flush(); err != nil {
		return err
	}
	return listener.Serve(ctx, handler)
}
