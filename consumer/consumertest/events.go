package consumertest

import (
	"context"
	"slices"
	"sync"

	"github.com/semel-go/semel/internal/outboxdb"
	"github.com/semel-go/semel/outbox"
)

// A witness learns which events a handler adds. Only their tables know which were committed.
type witness struct {
	mu       sync.Mutex
	outboxes []*watchedOutbox
}

type watchedOutbox struct {
	*outbox.Table
	// added has the keys of this call's events, and reported is the last ID of an earlier call's.
	added    map[string]bool
	reported int64
}

func (w *witness) watch(ctx context.Context) context.Context {
	return context.WithValue(ctx, outboxdb.WitnessKey{}, func(table *outbox.Table, key string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		at := slices.IndexFunc(w.outboxes, func(o *watchedOutbox) bool { return o.Table == table })
		if at < 0 {
			at, w.outboxes = len(w.outboxes), append(w.outboxes, &watchedOutbox{Table: table, added: map[string]bool{}})
		}
		w.outboxes[at].added[key] = true
	})
}

// committed returns the events since its last call.
func (w *witness) committed() (events []outbox.Event, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, o := range w.outboxes {
		for entry, err := range o.All(context.Background()) {
			if err != nil {
				return events, err
			}
			if o.added[entry.Key] && entry.ID > o.reported {
				events, o.reported = append(events, entry.Event), entry.ID
			}
		}
		clear(o.added)
	}
	return events, nil
}
