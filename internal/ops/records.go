package ops

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/semel-go/semel/store"
)

// A State is where a key stands, in an operator's terms.
type State string

// The states of a key.
const (
	Done         State = "done"
	Held         State = "held"
	Abandoned    State = "abandoned"
	Released     State = "released"
	DeadLettered State = "dead-lettered"
	// Retrying and Unfinished are known from an instance's report, and not from a record.
	Retrying   State = "retrying"
	Unfinished State = "unfinished"
	Unknown    State = "unknown"
)

// RecordStates are the states that a record can have.
var RecordStates = []State{Done, Held, Abandoned, Released, DeadLettered}

// letterTopic is the topic of a record that stands for a letter whose key has no record to spare.
const letterTopic = "semel.dead-letter"

// letterInReason is how the engine releases the key of a dead letter.
var letterInReason = regexp.MustCompile(`(?s)^dead letter ([0-9a-f]{20}) \((\w+)\): (.*)`)

// StateOf returns the state of a record that exists.
func StateOf(r store.Record) State {
	switch {
	case r.State == store.StateDone:
		return Done
	case r.State == store.StateClaimed && r.LeaseLeft > 0:
		return Held
	case r.State == store.StateClaimed:
		return Abandoned
	case r.DeadLetters > 0 && letterInReason.MatchString(r.Reason):
		return DeadLettered
	}
	return Released
}

// ClaimedAt is when a claim began. Its age would give only the last renewal, but
// a fence starts from its holder's clock, in microseconds.
func ClaimedAt(r store.Record) time.Time {
	renewed := ago(r.Age)
	return time.UnixMicro(int64(min(r.Fence, uint64(renewed.UnixMicro())))).UTC()
}

// Search returns the records of a consumer's key, in a stable order.
func (s *System) Search(ctx context.Context, name, key string) (records []store.Record, err error) {
	err = s.onStore(ctx, func() (err error) {
		records, err = s.Store.Search(ctx, name, key)
		return err
	})
	slices.SortFunc(records, func(x, y store.Record) int {
		return slices.Compare([]string{x.Scope.Topic, x.Scope.Tenant}, []string{y.Scope.Topic, y.Scope.Tenant})
	})
	return records, err
}

func (s *System) find(ctx context.Context, id store.ID) (record store.Record, err error) {
	err = s.onStore(ctx, func() (err error) {
		record, err = s.Store.Find(ctx, id)
		return err
	})
	return record, err
}

// EachRecord calls visit with each record of the named consumer, or of all if name is empty. That
// includes notes. It reads the whole store, and calls restart before each try at that.
func (s *System) EachRecord(ctx context.Context, name string, restart func(), visit func(store.Record) (more bool)) error {
	return s.onStore(ctx, func() error {
		restart()
		for r, err := range s.Store.Records(ctx) {
			if err != nil || (name == "" || name == r.Scope.Name) && !visit(r) {
				return err
			}
		}
		return nil
	})
}
