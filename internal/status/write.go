package status

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/store"
)

// enterEvery is how often a writer renews its place in the indexes, which a flushed
// store, or a long time without a report, takes away.
const enterEvery = time.Minute

// A Writer stores the reports of one run of a consumer. One goroutine uses it.
type Writer struct {
	store         *store.Store
	consumer, key string
	entered       time.Time
}

// NewWriter returns a Writer. It does no I/O.
func NewWriter(s *store.Store, consumer string) *Writer {
	return &Writer{store: s, consumer: consumer, key: rand.Text()[:12]}
}

// Write replaces the instance's report.
func (w *Writer) Write(ctx context.Context, report Report) error {
	data, err := json.Marshal(report)
	if err != nil {
		return err
	}
	if err := w.report(w.key).Update(ctx, func([]byte) []byte { return data }); err != nil {
		return err
	}
	if time.Since(w.entered) < enterEvery {
		return nil
	}
	// Each note is written before the index that names it, so nobody takes the entry for an expired one.
	if err := instances(w.store, w.consumer).enter(ctx, w.key, w.report); err != nil {
		return err
	}
	if err := consumers(w.store).enter(ctx, w.consumer, func(name string) notes.Note { return instances(w.store, name).Note }); err != nil {
		return err
	}
	w.entered = time.Now()
	return nil
}

func (w *Writer) report(key string) notes.Note { return reportNote(w.store, w.consumer, key) }

// Leave takes an instance that has stopped cleanly off its consumer's list.
func (w *Writer) Leave(ctx context.Context) error {
	if w.entered.IsZero() {
		return nil
	}
	return instances(w.store, w.consumer).change(ctx, []string{w.key})
}
