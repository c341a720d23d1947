package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/store"
)

type forgotten struct {
	Key    string    `json:"key"`
	Topic  string    `json:"topic"`
	Tenant string    `json:"tenant,omitempty"`
	Record string    `json:"record"`
	Was    ops.State `json:"was"`
}

func (a *app) forgetCommand() *cobra.Command {
	var (
		only store.Scope
		all  bool
	)
	cmd := &cobra.Command{Use: "forget KEY", Short: "Forget a key, so that it may run again", Args: oneKey}
	cmd.Flags().StringVar(&only.Topic, "topic", "", "only under this topic, subject or scope")
	cmd.Flags().StringVar(&only.Tenant, "tenant", "", "only under this tenant")
	cmd.Flags().BoolVar(&all, "all", false, "under every topic and tenant, where it has several")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if a.name == "" {
			return errNoName
		}
		ctx, key := cmd.Context(), args[0]
		return a.withStore(ctx, existing, func(s *open.Backend) error {
			records, err := a.system(s).Search(ctx, a.name, key)
			if err != nil {
				return err
			}
			records = slices.DeleteFunc(records, func(r store.Record) bool {
				return cmd.Flag("topic").Changed && r.Scope.Topic != only.Topic || cmd.Flag("tenant").Changed && r.Scope.Tenant != only.Tenant
			})
			if err := a.checkForget(key, records, all); err != nil {
				return err
			}
			for _, r := range records {
				if err := a.retry(ctx, func() error { return s.Forget(ctx, r.ID) }); err != nil {
					return err
				}
				a.result(forgotten{key, r.Scope.Topic, r.Scope.Tenant, r.ID.String(), ops.StateOf(r)}, func() {
					a.line("forgot %q, which was %s under %s; its next copy will run", key, ops.StateOf(r), describeScope(r.Scope))
				})
			}
			return nil
		})
	}
	return cmd
}

func (a *app) checkForget(key string, records []store.Record, all bool) error {
	if len(records) == 0 {
		return fmt.Errorf("consumer %q has no such record of key %q: check the key, --name, --topic and --tenant", a.name, key)
	}
	if len(records) == 1 || all {
		return nil
	}
	scopes := make([]string, len(records))
	for i, r := range records {
		scopes[i] = describeScope(r.Scope)
	}
	return fmt.Errorf("key %q has %d records; choose with --topic and --tenant, or pass --all:\n%s", key, len(records), strings.Join(scopes, "\n"))
}

func describeScope(scope store.Scope) string {
	if scope.Tenant == "" {
		return fmt.Sprintf("topic %q", scope.Topic)
	}
	return fmt.Sprintf("topic %q and tenant %q", scope.Topic, scope.Tenant)
}
