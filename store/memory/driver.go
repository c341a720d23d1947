package memory

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/semel-go/semel/store"
)

// A Driver is the [store.Driver] behind [New], for tests that wrap it or share it
// among several Stores.
type Driver struct {
	options Options
	start   time.Time

	mu      sync.Mutex
	records map[store.ID]record
	size    int64 // of all data
	// firstDue is a time before which no record is due, which spares most purges a pass.
	firstDue time.Duration
}

// A record's times count from the driver's start.
type record struct {
	revision     store.Revision
	written, due time.Duration
	data         []byte
}

// local makes a Driver a [store.LocalDriver]. It isn't one by itself, or a Store
// would go around the Swap of a wrapper that embeds it.
type local struct{ *Driver }

func (l local) SwapOne(w store.Write) store.Swapped { return l.swap(w) }

// NewDriver returns an empty driver. It takes at most one Options, whose Store
// field it ignores.
func NewDriver(opts ...Options) *Driver {
	o := single(opts)
	o.Capacity, o.MaxBytes = cmp.Or(o.Capacity, DefaultCapacity), cmp.Or(o.MaxBytes, DefaultMaxBytes)
	if o.Clock == nil {
		o.Clock = time.Now
	}
	return &Driver{options: o, start: o.Clock(), records: map[store.ID]record{}}
}

func (d *Driver) now() time.Duration { return d.options.Clock().Sub(d.start) }

// Swap implements [store.Driver].
func (d *Driver) Swap(_ context.Context, writes []store.Write) ([]store.Swapped, error) {
	outcomes := make([]store.Swapped, len(writes))
	for i, w := range writes {
		outcomes[i] = d.swap(w)
	}
	return outcomes, nil
}

func (d *Driver) swap(w store.Write) store.Swapped {
	d.mu.Lock()
	defer d.mu.Unlock()
	old, found := d.records[w.ID]
	if old.revision != w.Expect {
		return store.Swapped{Entry: d.entry(w.ID)}
	}
	if o := d.options; !found && (len(d.records) >= o.Capacity || d.size >= o.MaxBytes) {
		return store.Swapped{Err: fmt.Errorf("%w: the memory store holds at most %d records and %d bytes; "+
			"raise Options.Capacity or Options.MaxBytes, or shorten the retention", store.ErrFull, o.Capacity, o.MaxBytes)}
	}
	r := record{revision: w.Token, written: d.now(), due: store.Forever, data: bytes.Clone(w.Data)}
	if w.Keep < store.Forever-max(r.written, 0) {
		r.due = r.written + w.Keep
	}
	d.records[w.ID], d.firstDue = r, min(d.firstDue, r.due)
	d.size += int64(len(r.data) - len(old.data))
	return store.Swapped{Written: true, Entry: store.Entry{Revision: w.Token}}
}

// entry and remove are called with the mutex held.
func (d *Driver) entry(id store.ID) store.Entry {
	r, found := d.records[id]
	if !found {
		return store.Entry{ID: id}
	}
	now := d.now()
	return store.Entry{ID: id, Found: true, Revision: r.revision, Data: r.data, Age: max(now-r.written, 0), Due: now >= r.due}
}

func (d *Driver) remove(id store.ID) {
	d.size -= int64(len(d.records[id].data))
	delete(d.records, id)
}

// Read implements [store.Driver].
func (d *Driver) Read(_ context.Context, ids []store.ID) ([]store.Entry, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	entries := make([]store.Entry, len(ids))
	for i, id := range ids {
		entries[i] = d.entry(id)
	}
	return entries, nil
}

// Scan implements [store.Driver]. It yields from a copy, so the loop may use the driver.
func (d *Driver) Scan(ctx context.Context, prefix []byte) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		for _, entry := range d.matching(prefix) {
			if err := ctx.Err(); !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

func (d *Driver) matching(prefix []byte) (entries []store.Entry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id := range d.records {
		if bytes.HasPrefix(id[:], prefix) {
			entries = append(entries, d.entry(id))
		}
	}
	return entries
}

// Delete implements [store.Driver].
func (d *Driver) Delete(_ context.Context, id store.ID, revision store.Revision) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.records[id].revision == revision {
		d.remove(id)
	}
	return nil
}

// Purge implements [store.Driver].
func (d *Driver) Purge(_ context.Context, mark []byte, limit int) (purged store.Purged, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now, firstDue := d.now(), store.Forever
	if now < d.firstDue {
		return purged, nil
	}
	for id, r := range d.records {
		switch {
		case now < r.due || !bytes.HasPrefix(r.data, mark):
			firstDue = min(firstDue, r.due)
		case purged.Count >= limit:
			return purged, nil
		default:
			d.remove(id)
			purged.Count, purged.Lag = purged.Count+1, max(purged.Lag, now-r.due)
		}
	}
	d.firstDue = firstDue
	return purged, nil
}

// Verify implements [store.Driver]. Memory has no settings to check.
func (*Driver) Verify(context.Context) []store.Finding { return nil }

// Close implements [store.Driver]. The records stay, for other Stores that share them.
func (*Driver) Close() error { return nil }
