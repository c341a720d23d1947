package cli

import (
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/observe"
)

// purgeCounter follows a purge as it goes.
type purgeCounter struct {
	observe.Nop
	count *atomic.Int64
}

func (c purgeCounter) Observe(e observe.Event) {
	if e.Kind == observe.Purge {
		c.count.Add(int64(e.Count))
	}
}

func (a *app) purgeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "purge", Short: "Delete the records whose retention has passed, of every consumer", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			count, stop := a.progress("records purged")
			defer stop()
			options := existing
			options.Store.Observer = purgeCounter{count: count}
			return a.withStore(cmd.Context(), options, func(s *open.Backend) error {
				purged := 0
				err := a.retry(cmd.Context(), func() error {
					more, err := s.Purge(cmd.Context())
					purged += more
					return err
				})
				a.result(map[string]int{"purged": purged}, func() { a.line("purged %s", text.Plural(purged, "record")) })
				return err
			})
		},
	}
}
