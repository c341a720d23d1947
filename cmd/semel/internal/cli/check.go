package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/store"
)

type checked struct {
	Target string `json:"target"`
	Check  string `json:"check"`
	OK     bool   `json:"ok"`
	Error  string `json:"error,omitempty"`
}

func (a *app) checkCommand() *cobra.Command {
	var topics string
	cmd := &cobra.Command{Use: "check", Short: "Run the start-up checks on a store and a broker", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&topics, "topic", "", "the consumer's topics or subjects, with commas")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if a.storeURL == "" && a.brokerURL == "" {
			return errNoServer
		}
		failed := 0
		if a.readsStore() {
			failed += a.report("store", a.checkStore(cmd.Context()))
		}
		if a.brokerURL != "" {
			failed += a.report("broker", a.checkBroker(cmd.Context(), open.List(topics), a.readsStore() && failed == 0))
		}
		if failed > 0 {
			return fmt.Errorf("%s failed", text.Plural(failed, "check"))
		}
		return nil
	}
	return cmd
}

func (a *app) checkStore(ctx context.Context) (findings []store.Finding) {
	err := a.withStore(ctx, existing, func(s *open.Backend) error {
		check := s.Check
		switch {
		case s.Postgres != nil:
			check = s.Postgres.Check
		case s.SQLite != nil:
			check = s.SQLite.Check
		}
		findings = a.runChecks(ctx, check)
		return nil
	})
	return append([]store.Finding{{Check: "open", Err: err}}, findings...)
}

// checkBroker also names the owners of JetStream durables, if it may read the store.
func (a *app) checkBroker(ctx context.Context, topics []string, withStore bool) (findings []store.Finding) {
	if a.name == "" || len(topics) == 0 {
		a.note("give --name and --topic to check all that a consumer needs of the broker")
	}
	err := a.withBroker(ctx, topics, func(source *open.Source) error {
		sub := consumer.Subscription{Name: a.name, Lease: store.DefaultLease, DeadLetters: a.name != "", Logger: slog.New(slog.DiscardHandler)}
		check := func(ctx context.Context) []store.Finding { return source.Check(ctx, sub) }
		if source.NATS != nil {
			sub.OrderBy = consumer.BySubject // for the consumer's own, which shards need
		}
		if source.NATS == nil || !withStore {
			findings = a.runChecks(ctx, check)
			return nil
		}
		return a.withStore(ctx, existing, func(s *open.Backend) error {
			sub.Store = s.Store
			findings = a.runChecks(ctx, check)
			return nil
		})
	})
	if a.name == "" { // then there is no group or durable to check
		findings = slices.DeleteFunc(findings, func(f store.Finding) bool { return strings.HasPrefix(f.Check, "group") || f.Check == "consumer" })
	}
	if err != nil {
		findings = append(findings, store.Finding{Check: "open", Err: err})
	}
	return findings
}

// runChecks repeats checks that an outage has failed.
func (a *app) runChecks(ctx context.Context, check func(context.Context) []store.Finding) (findings []store.Finding) {
	_ = a.connect(ctx, func() (err error) { // The findings hold the error.
		findings = check(ctx)
		for _, f := range findings {
			err = errors.Join(err, f.Err)
		}
		return err
	})
	return findings
}

// report prints the findings, and counts those that failed.
func (a *app) report(target string, findings []store.Finding) (failed int) {
	for _, f := range findings {
		c, verdict := checked{Target: target, Check: f.Check, OK: f.Err == nil}, "ok"
		if f.Err != nil {
			failed++
			c.Error = f.Err.Error()
			verdict = "FAILED: " + strings.ReplaceAll(c.Error, "\n", "; ")
		}
		a.result(c, func() { a.row(target, f.Check, verdict) })
	}
	return failed
}
