package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/owner"
	"github.com/semel-go/semel/store"
)

var recordStates = []state{stateDone, stateHeld, stateAbandoned, stateReleased, stateDeadLettered}

// A status sums up one consumer. A part that was not read is nil.
type status struct {
	Consumer     string                  `json:"consumer"`
	Records      map[state]int           `json:"records,omitzero"`
	OldestClaim  *claim                  `json:"oldest_claim,omitempty"`
	PurgeBacklog *int                    `json:"purge_backlog,omitempty"`
	DeadLetters  map[consumer.Reason]int `json:"dead_letters,omitzero"`
	// Owners has the instance that holds each role, such as reading a durable in order.
	Owners map[string]string `json:"owners,omitempty"`
}

type claim struct {
	Record string    `json:"record"`
	Topic  string    `json:"topic"`
	Holder string    `json:"holder"`
	Since  time.Time `json:"since"`
}

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Count records by state and dead letters by reason", Args: cobra.NoArgs,
		Long: "Count records by state and dead letters by reason, and show the oldest live claim, the purge backlog and the owners.\n" +
			"It reads the whole store. Without --name it covers every consumer there, and no dead letters.",
		RunE: func(cmd *cobra.Command, _ []string) error { return a.status(cmd.Context()) },
	}
}

func (a *app) status(ctx context.Context) (err error) {
	if a.storeURL == "" && a.brokerURL == "" {
		return errNoServer
	}
	statuses := map[string]*status{a.name: {Consumer: a.name}}
	if a.readsStore() {
		if statuses, err = a.countRecords(ctx); err != nil {
			return err
		}
	}
	if a.name != "" || !a.readsStore() {
		counts := map[consumer.Reason]int{}
		var looked bool
		if looked, err = a.eachIfSetUp(ctx, &selection{}, func(l *consumer.Letter) { counts[l.Reason]++ }); looked {
			statuses[a.name].DeadLetters = counts
		} else if !a.readsStore() {
			return err
		}
	} else if a.brokerURL != "" {
		a.note("to count dead letters, %v", errNoName)
	}

	if len(statuses) == 0 {
		a.note("the store has no records")
	}
	for _, name := range slices.Sorted(maps.Keys(statuses)) {
		a.printStatus(statuses[name])
	}
	return err
}

func (a *app) countRecords(ctx context.Context) (map[string]*status, error) {
	statuses := map[string]*status{}
	of := func(name string) *status {
		if statuses[name] == nil {
			statuses[name] = &status{Consumer: name, Records: map[state]int{}, PurgeBacklog: new(0), Owners: map[string]string{}}
			for _, state := range recordStates {
				statuses[name].Records[state] = 0
			}
		}
		return statuses[name]
	}

	read, stop := a.progress("records read")
	defer stop()
	countAll := func(s *open.Backend) error {
		clear(statuses)
		read.Store(0)
		if a.name != "" {
			of(a.name)
		}
		for r, err := range s.Records(ctx) {
			if err != nil {
				return err
			}
			if read.Add(1); a.name == "" || a.name == r.Scope.Name {
				of(r.Scope.Name).count(r)
			}
		}
		return nil
	}
	return statuses, a.withStore(ctx, existing, func(s *open.Backend) error {
		return a.retry(ctx, func() error { return countAll(s) })
	})
}

func (s *status) count(r store.Record) {
	if role, instance, _ := owner.InRecord(r); instance != "" {
		s.Owners[role] = instance
	}
	if notes.IsNote(r.Scope) {
		return
	}
	state := stateOf(r)
	s.Records[state]++
	if r.Due {
		*s.PurgeBacklog++
	}
	if state != stateHeld {
		return
	}
	if since := claimedAt(r); s.OldestClaim == nil || since.Before(s.OldestClaim.Since) {
		s.OldestClaim = &claim{Record: r.ID.String(), Topic: r.Scope.Topic, Holder: r.Holder, Since: since}
	}
}

func (a *app) printStatus(s *status) {
	a.result(s, func() {
		a.gap()
		a.row("consumer", s.Consumer)
		if s.Records != nil {
			for _, state := range recordStates {
				a.row("records "+string(state), strconv.Itoa(s.Records[state]))
			}
			oldest := "none"
			if c := s.OldestClaim; c != nil {
				oldest = fmt.Sprintf("since %s, by %s, on %s, record %s", when(c.Since), c.Holder, c.Topic, c.Record)
			}
			a.row("oldest live claim", oldest)
			a.row("purge backlog", strconv.Itoa(*s.PurgeBacklog))
		}
		for _, role := range slices.Sorted(maps.Keys(s.Owners)) {
			a.row("owner of "+role, s.Owners[role])
		}
		if s.DeadLetters != nil && len(s.DeadLetters) == 0 {
			a.row("dead letters", "0")
		}
		for _, reason := range slices.Sorted(maps.Keys(s.DeadLetters)) {
			a.row("dead letters "+string(reason), strconv.Itoa(s.DeadLetters[reason]))
		}
	})
}
