package ops

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/internal/owner"
	"github.com/semel-go/semel/store"
)

// A Summary sums up one consumer. A part that was not read is nil.
type Summary struct {
	Consumer string `json:"consumer"`
	*Activity
	Records      map[State]int           `json:"records,omitzero"`
	OldestClaim  *Claim                  `json:"oldest_claim,omitempty"`
	PurgeBacklog *int                    `json:"purge_backlog,omitempty"`
	DeadLetters  map[consumer.Reason]int `json:"dead_letters,omitzero"`
	// Owners has the instance that holds each role, such as reading a durable in order.
	Owners map[string]string `json:"owners,omitempty"`
}

// A Claim is a key that is held.
type Claim struct {
	Record string    `json:"record"`
	Topic  string    `json:"topic"`
	Holder string    `json:"holder"`
	Since  time.Time `json:"since"`
}

// Summarize returns what the store knows of the named consumer, or of all if name is empty.
// With countRecords it reads the whole store, and keeps the number of records so far in read.
func (s *System) Summarize(ctx context.Context, name string, countRecords bool, read *atomic.Int64) (_ []*Summary, err error) {
	if s.Store == nil {
		return []*Summary{{Consumer: name}}, nil
	}
	names := []string{name}
	if name == "" {
		if names, err = s.Consumers(ctx); err != nil {
			return nil, err
		}
	}
	byName := map[string]*Summary{}
	of := func(name string) *Summary {
		if byName[name] == nil {
			byName[name] = newSummary(name, countRecords)
		}
		return byName[name]
	}
	if countRecords {
		err := s.EachRecord(ctx, name, func() { clear(byName); read.Store(0) }, func(r store.Record) bool {
			if read.Add(1); !notes.IsNote(r.Scope) {
				of(r.Scope.Name).count(r)
			} else if role, instance, _ := owner.InRecord(r); instance != "" {
				of(r.Scope.Name).Owners[role] = instance
			}
			return true
		})
		if err != nil {
			return nil, err
		}
	}

	names = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(names, maps.Keys(byName)))))
	activities, err := s.Activities(ctx, names...)
	if err != nil {
		return nil, err
	}
	summaries := make([]*Summary, len(names))
	for i, name := range names {
		summaries[i] = of(name)
		summaries[i].Activity = &activities[i]
	}
	return summaries, nil
}

func newSummary(name string, countRecords bool) *Summary {
	s := &Summary{Consumer: name, Owners: map[string]string{}}
	if countRecords {
		s.Records, s.PurgeBacklog = map[State]int{}, new(0)
		for _, state := range RecordStates {
			s.Records[state] = 0
		}
	}
	return s
}

func (s *Summary) count(r store.Record) {
	state := StateOf(r)
	if s.Records[state]++; r.Due {
		*s.PurgeBacklog++
	}
	if state != Held {
		return
	}
	if since := ClaimedAt(r); s.OldestClaim == nil || since.Before(s.OldestClaim.Since) {
		s.OldestClaim = &Claim{Record: r.ID.String(), Topic: r.Scope.Topic, Holder: r.Holder, Since: since}
	}
}

// CountLetters counts a consumer's dead letters by reason, and says about how many bytes that read. It returns
// no counts without a broker, or for a consumer that keeps no letters there, if there is a store to tell of it.
func (s *System) CountLetters(ctx context.Context, name string) (counts map[consumer.Reason]int, bytes int, err error) {
	if s.Broker == nil {
		return nil, 0, nil
	}
	counts = map[consumer.Reason]int{}
	err = s.EachLetter(ctx, name, Selection{}, func(l *consumer.Letter) error {
		counts[l.Reason]++
		bytes += sizeOf(l)
		return nil
	})
	switch {
	case errors.Is(err, letter.ErrNotSetUp) && s.Store != nil:
		return nil, 0, nil
	case Failed(err):
		return nil, 0, err
	}
	return counts, bytes, err
}
