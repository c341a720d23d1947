package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/store"
)

// A few batches at once keep the store busy while the next is read and hashed.
const markBatch, markBatchesAtOnce = 1024, 4

// A marking is one run of mark, and its counts.
type marking struct {
	scopes    []store.Scope
	retention text.Duration
	raw       bool

	mu          sync.Mutex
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
	cmd.Flags().BoolVar(&m.raw, "raw", false, "take each line as it is, with its spaces, quotes, commas and bars")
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
		a.line("marked %s as done; %d done already, %d held", text.Plural(m.Marked, "key"), m.AlreadyDone, m.Held)
	})

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(markBatchesAtOnce)
	var listErr error
	for requests, err := range m.batches(keys, read) {
		if listErr = cmp.Or(err, ctx.Err()); listErr != nil {
			break
		}
		group.Go(func() error { return a.retry(ctx, func() error { return m.write(ctx, s, requests) }) })
	}
	if err := cmp.Or(group.Wait(), listErr); err != nil {
		return fmt.Errorf("%w\nit is safe to run this again with the whole list", err)
	}
	if m.Held > 0 {
		return fmt.Errorf("a running consumer holds %s, left unmarked: run this again", text.Plural(m.Held, "key"))
	}
	return nil
}

// batches yields a request for each key in each scope, and counts the keys in read.
func (m *marking) batches(keys iter.Seq2[string, error], read *atomic.Int64) iter.Seq2[[]store.Request, error] {
	return func(yield func([]store.Request, error) bool) {
		requests := make([]store.Request, 0, markBatch)
		for key, err := range keys {
			if err != nil {
				yield(nil, err)
				return
			}
			read.Add(1)
			for _, scope := range m.scopes {
				requests = append(requests, store.Request{Scope: scope, Key: key, Retention: time.Duration(m.retention)})
				if len(requests) < markBatch {
					continue
				}
				if !yield(requests, nil) {
					return
				}
				requests = make([]store.Request, 0, markBatch)
			}
		}
		yield(requests, nil)
	}
}

func (m *marking) write(ctx context.Context, s *open.Backend, requests []store.Request) error {
	answers, err := s.Mark(ctx, requests...)
	m.mu.Lock()
	defer m.mu.Unlock()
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
