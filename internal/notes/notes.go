// Package notes keeps the small shared values that instances and operators agree
// through, such as a pause or who is running, as records in a store.
package notes

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

// A Note names one value of a consumer.
type Note struct {
	Store    *store.Store
	Consumer string
	// Kind says what the value is for, such as "control". Key tells several of a kind apart.
	Kind, Key string
	// Keep is the least time for which the value stays after a change, or store.Forever.
	Keep time.Duration
}

const topicPrefix = "semel.note."

// IsNote reports whether a record in that scope is a note, and so no message's key.
func IsNote(scope store.Scope) bool { return strings.HasPrefix(scope.Topic, topicPrefix) }

// Topic returns the topic in the scope of every note of that kind.
func Topic(kind string) string { return topicPrefix + kind }

func (n Note) scope() store.Scope { return store.Scope{Name: n.Consumer, Topic: Topic(n.Kind)} }

// Read returns the value, which is empty if there is none.
func (n Note) Read(ctx context.Context) ([]byte, error) {
	record, err := n.Record(ctx)
	return record.Result, err
}

// Record returns the note's record, whose Result is the value and whose Age is the time since it changed.
func (n Note) Record(ctx context.Context) (store.Record, error) {
	return n.Store.Find(ctx, n.scope().ID("note:"+n.Key))
}

// Update replaces the value by what change makes of it, with a compare-and-swap. It calls
// change with a guess at first, and again whenever another value turns out to be stored.
func (n Note) Update(ctx context.Context, change func(old []byte) []byte) error {
	if err := (*keys.Store)(n.Store).Rewrite(ctx, store.Request{Scope: n.scope(), Key: "note:" + n.Key, Retention: n.Keep}, change); err != nil {
		return fmt.Errorf("write the %s note: %w", n.Kind, err)
	}
	return nil
}
