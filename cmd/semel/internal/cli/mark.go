package cli

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/cmd/semel/internal/text"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/store"
)

const markBatch = 4096

// A marking is one run of mark, and its counts.
type marking struct {
	scopes    []store.Scope
	retention text.Duration
	raw       bool

	Marked      int `json:"marked"`
	AlreadyDone int `json:"already_done"`
	Held        int `json:"held"`
}

func (a *app) markCommand() *cobra.Command {
	var (
		m              = marking{retention: text.Duration(store.Forever)}
		topics, tenant string
		dryRun         bool
	)
	cmd := &cobra.Command{
		Use: "mark [FILE]", Short: "Record keys as done, from a file or standard input", Args: cobra.MaximumNArgs(1),
		Long: "Record keys as done, so that their messages are skipped. It reads one key a line, from FILE or standard input.",
	}
	cmd.Flags().StringVar(&topics, "topic", "", "the topic, subject or scope under which the keys arrive; several with commas")
	cmd.Flags().StringVar(&tenant, "tenant", "", "the keys' tenant, if the consumer has tenants")
	cmd.Flags().Var(&m.retention, "retention", "how long to keep the keys, such as 30d")
	cmd.Flags().BoolVar(&m.raw, "raw", false, "take each line as it is, with its spaces, tabs and quotes")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the keys as they are read, and change nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		list := cmd.InOrStdin()
		if len(args) == 1 && args[0] != "-" {
			file, err := os.Open(args[0])
			if err != nil {
				return fmt.Errorf("read the list of keys: %w", err)
			}
			defer file.Close()
			list = file
		}
		keys := text.Keys(list, m.raw)
		if dryRun {
			return a.printKeys(keys)
		}
		if err := m.setScopes(a.name, topics, tenant); err != nil {
			return err
		}
		return a.withStore(cmd.Context(), open.StoreOptions{}, func(s *open.Backend) error { return a.mark(cmd.Context(), s, &m, keys) })
	}
	return cmd
}

func (m *marking) setScopes(name, topics, tenant string) error {
	if name == "" {
		return errNoName
	}
	for topic := range strings.SplitSeq(topics, ",") {
		topic = strings.TrimSpace(topic)
		if tokens := strings.Split(topic, "."); slices.Contains(tokens, "*") || slices.Contains(tokens, ">") {
			return fmt.Errorf("--topic %q has a wildcard, but a key counts under its message's own subject: name each, or the consumer's Config.Scope", topic)
		}
		if topic != "" {
			m.scopes = append(m.scopes, store.Scope{Name: name, Topic: topic, Tenant: tenant})
		}
	}
	if len(m.scopes) == 0 {
		return errors.New("a key counts under one topic: give the topic, the subject or the consumer's Config.Scope with --topic")
	}
	return nil
}

func (a *app) printKeys(keys iter.Seq2[string, error]) error {
	type line struct {
		Key       string `json:"key"`
		KeyBase64 string `json:"key_base64,omitempty"`
	}
	for key, err := range keys {
		if err != nil {
			return err
		}
		a.result(line{key, exact(key)}, func() { a.row(key) })
	}
	return nil
}

func (a *app) mark(ctx context.Context, s *open.Backend, m *marking, keys iter.Seq2[string, error]) error {
	read, stop := a.progress("keys read")
	defer stop()
	defer a.result(m, func() {
		a.line("marked %s as done; %d done already, %d held", plural(m.Marked, "key"), m.AlreadyDone, m.Held)
	})

	var requests []store.Request
	for key, err := range keys {
		if err != nil {
			return fmt.Errorf("%w\nit is safe to run this again with the whole list", err)
		}
		read.Add(1)
		for _, scope := range m.scopes {
			requests = append(requests, store.Request{Scope: scope, Key: key, Retention: time.Duration(m.retention)})
		}
		if len(requests) >= markBatch {
			if err := m.write(ctx, s, requests); err != nil {
				return err
			}
			requests = requests[:0]
		}
	}
	if err := m.write(ctx, s, requests); err != nil {
		return err
	}
	if m.Held > 0 {
		return fmt.Errorf("a running consumer holds %s, left unmarked: run this again", plural(m.Held, "key"))
	}
	return nil
}

func (m *marking) write(ctx context.Context, s *open.Backend, requests []store.Request) error {
	answers, err := s.Mark(ctx, requests...)
	for _, answer := range answers {
		switch answer.Status {
		case store.Acquired:
			m.Marked++
		case store.Busy:
			m.Held++
		default:
			m.AlreadyDone++
		}
	}
	return err
}
