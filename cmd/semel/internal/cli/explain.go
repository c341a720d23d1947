package cli

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/store"
)

// A state is where a key stands, in an operator's terms.
type state string

const (
	stateDone         state = "done"
	stateHeld         state = "held"
	stateAbandoned    state = "abandoned"
	stateReleased     state = "released"
	stateDeadLettered state = "dead-lettered"
	stateUnknown      state = "unknown"
)

// buriedReason is how the engine releases the key of a dead letter.
var buriedReason = regexp.MustCompile(`(?s)^dead letter ([0-9a-f]{20}) \((\w+)\): (.*)`)

func stateOf(r store.Record) state {
	switch {
	case r.State == store.StateDone:
		return stateDone
	case r.State == store.StateClaimed && r.LeaseLeft > 0:
		return stateHeld
	case r.State == store.StateClaimed:
		return stateAbandoned
	case r.DeadLetters > 0 && buriedReason.MatchString(r.Reason):
		return stateDeadLettered
	}
	return stateReleased
}

// claimedAt is when a claim began. Its age would give only the last renewal, but
// a fence starts from its holder's clock, in microseconds.
func claimedAt(r store.Record) time.Time {
	renewed := ago(r.Age)
	return time.UnixMicro(int64(min(r.Fence, uint64(renewed.UnixMicro())))).UTC()
}

// An explanation is one record of a key, or one of its dead letters.
type explanation struct {
	Key    string          `json:"key"`
	State  state           `json:"state"`
	Topic  string          `json:"topic,omitempty"`
	Tenant string          `json:"tenant,omitempty"`
	Record string          `json:"record,omitempty"`
	Since  time.Time       `json:"since,omitzero"`
	Holder string          `json:"holder,omitempty"`
	Until  time.Time       `json:"until,omitzero"`
	Letter string          `json:"letter,omitempty"`
	Reason consumer.Reason `json:"reason,omitempty"`
	Error  string          `json:"error,omitempty"`
	Next   string          `json:"next"`
}

func (a *app) explainCommand() *cobra.Command {
	return &cobra.Command{
		Use: "explain KEY", Short: "Say what became of a key, and what to do next", Args: oneKey,
		Long: "Say what became of a key under every topic and tenant, and what to do next.\n" +
			"With --broker it also reads the dead letters, where a mismatch shows.",
		RunE: func(cmd *cobra.Command, args []string) error { return a.explain(cmd.Context(), args[0]) },
	}
}

func (a *app) explain(ctx context.Context, key string) error {
	if a.name == "" {
		return errNoName
	}
	var found []explanation
	if a.readsStore() {
		err := a.withStore(ctx, existing, func(s *open.Backend) error {
			records, err := a.search(ctx, s, key)
			for _, r := range records {
				found = append(found, a.explainRecord(key, r))
			}
			return err
		})
		if err != nil {
			return err
		}
	}

	waiting := map[string]bool{}
	looked, err := a.eachIfSetUp(ctx, &selection{key: key}, func(l *consumer.Letter) {
		waiting[l.ID] = true
		i := slices.IndexFunc(found, func(e explanation) bool { return e.Letter == l.ID })
		if i < 0 {
			i, found = len(found), append(found, explanation{Key: key, State: stateDeadLettered, Topic: l.Message.Topic})
		}
		e := &found[i]
		e.Since, e.Letter, e.Reason, e.Error, e.Next = l.Time, l.ID, l.Reason, l.Error, a.nextForLetter(l.ID, l.Reason)
		if l.Reason == consumer.ReasonMismatch && !canon.IsJSON(l.Message.Body) {
			e.Next = "Take care, as a new key could repeat the work: " + canon.EncodingAdvice + ".\n" + e.Next
		}
	})
	if len(found) == 0 && err == nil {
		found = append(found, a.explainUnknown(key))
	}
	for _, e := range found {
		if looked && e.Letter != "" && !waiting[e.Letter] {
			e.Next = "The letter no longer waits. If it was replayed, it runs when the consumer does. If it was discarded, send the message again."
		}
		a.printExplanation(e)
	}
	return err
}

// search returns the records of key in a stable order.
func (a *app) search(ctx context.Context, s *open.Backend, key string) ([]store.Record, error) {
	var records []store.Record
	err := a.retry(ctx, func() (err error) {
		records, err = s.Search(ctx, a.name, key)
		return err
	})
	slices.SortFunc(records, func(x, y store.Record) int {
		return slices.Compare([]string{x.Scope.Topic, x.Scope.Tenant}, []string{y.Scope.Topic, y.Scope.Tenant})
	})
	return records, err
}

func (a *app) explainRecord(key string, r store.Record) explanation {
	e := explanation{Key: key, State: stateOf(r), Topic: r.Scope.Topic, Tenant: r.Scope.Tenant, Record: r.ID.String(), Since: ago(r.Age)}
	if r.State == store.StateClaimed {
		e.Holder, e.Since, e.Until = r.Holder, claimedAt(r), ago(-r.LeaseLeft)
	}
	switch e.State {
	case stateDone:
		e.Next = "Nothing: copies are skipped. To let it run again: " + a.suggestForget(key, r.Scope)
	case stateHeld:
		e.Next = "Wait: its handler is running. If the holder has died, another takes over when the lease ends."
	case stateAbandoned:
		e.Next = "Its holder died or was cut off, and the effect may have happened. See that a consumer is running: it takes the key over."
	case stateDeadLettered:
		match := buriedReason.FindStringSubmatch(r.Reason)
		e.Letter, e.Reason, e.Error = match[1], consumer.Reason(match[2]), match[3]
		e.Next = a.nextForLetter(e.Letter, e.Reason)
	default:
		e.Error = r.Reason
		e.Next = "The last attempt did not finish, and a running consumer tries again. Mend the cause before the attempts run out."
	}
	return e
}

func (a *app) suggestForget(key string, scope store.Scope) string {
	args := []string{"--topic", scope.Topic}
	if scope.Tenant != "" {
		args = append(args, "--tenant", scope.Tenant)
	}
	if strings.HasPrefix(key, "-") {
		args = append(args, "--")
	}
	return a.suggest("forget", append(args, key)...)
}

func (a *app) nextForLetter(id string, reason consumer.Reason) string {
	if reason == consumer.ReasonMismatch {
		return fmt.Sprintf("The key was done with another payload. If this one is new work: %s\nIf not: %s",
			a.suggest("dlq replay", id, "--new-key", "KEY"), a.suggest("dlq discard", id))
	}
	return "Mend the cause, then: " + a.suggest("dlq replay", id)
}

func (a *app) explainUnknown(key string) explanation {
	next := "It has not arrived, its transaction is open or was rolled back, or its record was forgotten or purged.\n" +
		"Check the key and --name, and that the consumer is running. A message with no key shows in: " +
		a.suggest("dlq list", "--reason", string(consumer.ReasonNoKey))
	if !a.readsStore() {
		next = "No dead letter has this key. Give --store to learn whether it is done."
	}
	return explanation{Key: key, State: stateUnknown, Next: next}
}

func (a *app) printExplanation(e explanation) {
	a.result(e, func() {
		a.gap()
		a.row("key", e.Key)
		a.field("state", string(e.State))
		a.field("since", when(e.Since))
		a.field("topic", e.Topic)
		a.field("tenant", e.Tenant)
		a.field("record", e.Record)
		a.field("holder", e.Holder)
		a.field("lease ends", when(e.Until))
		a.field("letter", e.Letter)
		a.field("reason", string(e.Reason))
		a.field("error", e.Error)
		a.field("next", e.Next)
	})
}
