package nats

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/store"
)

// A progress is how far a durable had come at one moment. JetStream skips what its
// limits have removed without a word, so a loss shows only between two of these.
type progress struct {
	// Created tells the durable from a later one of its name.
	Created time.Time `json:"created"`
	At      time.Time `json:"at"`
	// Deliveries counts redeliveries too. Only a reset lowers it.
	Deliveries int64 `json:"deliveries"`
	// Passed is the highest sequence that was delivered, skipped or removed.
	Passed  int64 `json:"passed"`
	Waiting int64 `json:"waiting"`
	// GivenBack has the sequences that an instance held when it stopped, while no delivery has followed.
	GivenBack []int64 `json:"given_back,omitempty"`
}

// A lossCheck finds the messages that a stream removed before a durable's readers had
// handled them. It keeps the latest progress in the store, so that it sees what
// happened while no instance ran, and so that one instance alone reports each loss.
type lossCheck struct {
	note notes.Note
	// ignoreThrough is the last sequence that the durables of another number of shards answer for.
	ignoreThrough int64

	mu   sync.Mutex
	last progress
}

func newLossCheck(sub consumer.Subscription, d durable) *lossCheck {
	return &lossCheck{note: notes.Note{Store: sub.Store, Consumer: sub.Name, Kind: "progress", Key: d.path(), Keep: store.Forever}}
}

// A snapshot is a stream's state and then a durable's, read in that order.
type snapshot struct {
	stream  *jetstream.StreamInfo
	durable *jetstream.ConsumerInfo
}

// A loss is count messages between two sequences.
type loss struct {
	count, first, last int64
	// possible is set, with no count, when the stream's start has passed a filtered
	// durable that had a backlog. Nothing says whose the removed messages were.
	possible bool
}

// run returns what was lost since the last check.
func (c *lossCheck) run(ctx context.Context, s snapshot, givenBack []int64) loss {
	c.mu.Lock()
	defer c.mu.Unlock()
	next, lost := s.since(c.last, c.ignoreThrough, givenBack)
	unchanged := next.Deliveries == c.last.Deliveries && next.Passed == c.last.Passed && next.Waiting == c.last.Waiting
	if c.note.Store != nil && (!unchanged || lost.count > 0 || len(givenBack) > 0 || c.last.At.IsZero()) {
		ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
		defer cancel()
		// The store reports its own outage, and meanwhile the progress in memory serves.
		_ = c.note.Update(ctx, func(stored []byte) []byte {
			var before progress
			if json.Unmarshal(stored, &before) != nil || before.At.Before(c.last.At) {
				before = c.last
			}
			next, lost = s.since(before, c.ignoreThrough, givenBack)
			encoded, _ := json.Marshal(next) // it holds only numbers and the server's times
			return encoded
		})
	}
	c.last = next
	return lost
}

// since returns the progress in s, and what was lost on the way from before.
func (s snapshot) since(before progress, ignoreThrough int64, givenBack []int64) (now progress, lost loss) {
	delivered, removed := int64(s.durable.Delivered.Stream), int64(max(s.stream.State.FirstSeq, 1)-1)
	now = progress{Created: s.durable.Created, At: s.durable.TimeStamp, Deliveries: int64(s.durable.Delivered.Consumer), Passed: delivered}
	switch {
	case !before.Created.Equal(now.Created):
		before = now
	case now.At.Before(before.At):
		return before, lost // another instance has looked since
	}
	if before.Passed < ignoreThrough {
		before.Passed, before.Waiting, before.GivenBack = ignoreThrough, 0, nil
	}
	now.Passed, now.Waiting = max(before.Passed, delivered, removed), int64(s.durable.NumPending)
	deliveries, overtaken := now.Deliveries-before.Deliveries, max(removed-max(before.Passed, delivered), 0)

	if readsEverything(s.stream.Config, s.durable.Config) {
		// Each sequence that was passed without a delivery is lost.
		if lost.count = overtaken; deliveries >= 0 {
			missing := max(removed-before.Passed, 0) + int64(s.stream.State.NumDeleted)
			lost.count = max(overtaken, min(now.Passed-before.Passed-deliveries, missing))
		}
	} else {
		// A removed message is known to be the durable's only if it was counted as waiting.
		if deliveries == 0 && removed > before.Passed && removed >= delivered {
			lost.count = max(before.Waiting-now.Waiting, 0)
		}
		lost.possible = overtaken > 0 && before.Waiting > 0 && s.stream.Config.Retention == jetstream.LimitsPolicy
	}
	if lost.first = before.Passed + 1; lost.count > 0 || lost.possible {
		lost.last = now.Passed
	}

	if len(givenBack) == 0 && deliveries == 0 {
		givenBack = before.GivenBack
	}
	for _, sequence := range givenBack {
		if sequence > removed {
			now.GivenBack = append(now.GivenBack, sequence)
		} else {
			lost = loss{count: lost.count + 1, first: min(lost.first, sequence), last: max(lost.last, sequence)}
		}
	}
	return now, lost
}

func (s snapshot) describe(l loss) error {
	which := fmt.Sprintf("sequences %d to %d", l.first, l.last)
	if 0 < l.count && l.count <= l.last-l.first {
		which = fmt.Sprintf("%d of the %s", l.count, which)
	}
	return fmt.Errorf("nats: stream %q removed %s before consumer %q had handled them, through %s: "+
		"have them sent again, and keep messages for longer than the consumer can fall behind",
		s.stream.Config.Name, which, s.durable.Name, removers(s.stream.Config))
}

// readsEverything reports whether every sequence of the stream is a message for the durable.
func readsEverything(stream jetstream.StreamConfig, c jetstream.ConsumerConfig) bool {
	if m := stream.Mirror; c.DeliverPolicy == jetstream.DeliverLastPerSubjectPolicy || m != nil && (m.FilterSubject != "" || len(m.SubjectTransforms) > 0) {
		return false
	}
	filters := filtersOf(c)
	return len(filters) == 0 || covers(filters, ">") || !storesUnlistedSubjects(stream) && covers(filters, stream.Subjects...)
}

// removers lists what can take a message out of the stream before it is acknowledged.
func removers(c jetstream.StreamConfig) string {
	var causes []string
	for _, limit := range []struct {
		set  bool
		name string
	}{
		{c.MaxMsgs > 0, fmt.Sprint("MaxMsgs ", c.MaxMsgs)},
		{c.MaxBytes > 0, fmt.Sprint("MaxBytes ", c.MaxBytes)},
		{c.MaxAge > 0, fmt.Sprint("MaxAge ", c.MaxAge)},
		{c.MaxMsgsPerSubject > 0, fmt.Sprint("MaxMsgsPerSubject ", c.MaxMsgsPerSubject)},
		{c.AllowMsgTTL, "a message's TTL"},
		{c.AllowRollup, "a rollup"},
	} {
		if limit.set {
			causes = append(causes, limit.name)
		}
	}
	return strings.Join(append(causes, "a purge or a delete"), ", ")
}
