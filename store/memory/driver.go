package memory

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/store"
)

// A Driver is the [store.Driver] behind [New], for tests that wrap it or share it
// among several Stores.
type Driver struct {
	shards [shardCount]shard

	// now is the time since the driver was made.
	now      func() time.Duration
	capacity int64
	maxBytes int64
	errFull  error

	_ [64]byte // keeps what is written off the cache line of what is only read

	count, size atomic.Int64
	// purgeFrom is the shard at which the next purge starts.
	purgeFrom atomic.Uint32
}

const shardCount = 64

// shardOf goes by an ID's first byte, so that one shard has all those of a prefix.
func (d *Driver) shardOf(id store.ID) *shard { return &d.shards[id[0]%shardCount] }

// local makes a Driver a [store.LocalDriver]. It isn't one by itself, or a Store
// would go around the Swap of a wrapper that embeds it.
type local struct{ *Driver }

func (l local) SwapOne(w store.Write) (outcome store.Swapped) {
	l.swap(&w, &outcome)
	return outcome
}

// NewDriver returns an empty driver. It takes at most one Options, whose Store
// field it ignores.
func NewDriver(opts ...Options) *Driver {
	o := single(opts)
	d := &Driver{
		now:      elapsed(o.Clock),
		capacity: int64(cmp.Or(o.Capacity, DefaultCapacity)),
		maxBytes: cmp.Or(o.MaxBytes, DefaultMaxBytes),
	}
	d.errFull = fmt.Errorf("%w: the memory store holds at most %d records and %d bytes; "+
		"raise Options.Capacity or Options.MaxBytes, or shorten the retention", store.ErrFull, d.capacity, d.maxBytes)
	return d
}

func elapsed(clock func() time.Time) func() time.Duration {
	if clock == nil {
		start := time.Now()
		return func() time.Duration { return time.Since(start) }
	}
	start := clock()
	return func() time.Duration { return clock().Sub(start) }
}

// Swap implements [store.Driver].
func (d *Driver) Swap(_ context.Context, writes []store.Write) ([]store.Swapped, error) {
	outcomes := make([]store.Swapped, len(writes))
	for i := range writes {
		d.swap(&writes[i], &outcomes[i])
	}
	return outcomes, nil
}

func (d *Driver) swap(w *store.Write, outcome *store.Swapped) {
	s := d.shardOf(w.ID)
	s.Lock()
	defer s.Unlock()

	now, held := d.now(), s.find(w.ID)
	switch {
	case held == nil && w.Expect != 0, held != nil && held.revision != w.Expect:
		outcome.Entry = s.entry(w.ID, held, now)
		return
	case held == nil && !d.admit():
		outcome.Err = d.errFull
		return
	case held == nil:
		held = s.add(w.ID)
	}
	d.size.Add(int64(s.write(held, w, now)))
	outcome.Written, outcome.Entry.Revision = true, w.Token
}

// admit takes the room for one new key, if there is any.
func (d *Driver) admit() bool {
	if d.count.Add(1) > d.capacity || d.size.Load() >= d.maxBytes {
		d.count.Add(-1)
		return false
	}
	return true
}

// remove deletes a slot from its shard, which is locked, and gives its room back.
func (d *Driver) remove(s *shard, old *slot) {
	s.remove(old)
	d.count.Add(-1)
	d.size.Add(-int64(old.size))
}

// Read implements [store.Driver].
func (d *Driver) Read(_ context.Context, ids []store.ID) ([]store.Entry, error) {
	entries := make([]store.Entry, len(ids))
	for i, id := range ids {
		s := d.shardOf(id)
		s.Lock()
		entries[i] = s.entry(id, s.find(id), d.now())
		s.Unlock()
	}
	return entries, nil
}

// Scan implements [store.Driver].
func (d *Driver) Scan(ctx context.Context, prefix []byte) iter.Seq2[store.Entry, error] {
	shards := d.shards[:]
	if len(prefix) > 0 {
		shards = shards[prefix[0]%shardCount:][:1]
	}
	return func(yield func(store.Entry, error) bool) {
		for i := range shards {
			if err := ctx.Err(); err != nil {
				yield(store.Entry{}, err)
				return
			}
			for _, entry := range shards[i].matching(prefix, d.now()) {
				if !yield(entry, nil) {
					return
				}
			}
		}
	}
}

// Delete implements [store.Driver].
func (d *Driver) Delete(_ context.Context, id store.ID, revision store.Revision) error {
	s := d.shardOf(id)
	s.Lock()
	defer s.Unlock()
	if old := s.find(id); old != nil && old.revision == revision {
		d.remove(s, old)
	}
	return nil
}

// Purge implements [store.Driver]. It locks one shard at a time, skips those
// where nothing is due, and goes on from where the last batch stopped.
func (d *Driver) Purge(_ context.Context, mark []byte, limit int) (store.Purged, error) {
	var purged store.Purged
	index := d.purgeFrom.Load()
	for range len(d.shards) {
		if !d.purgeShard(&d.shards[index], mark, limit, &purged) {
			break
		}
		index = (index + 1) % shardCount
	}
	d.purgeFrom.Store(index)
	return purged, nil
}

// purgeShard reports whether it got through the shard within the limit.
func (d *Driver) purgeShard(s *shard, mark []byte, limit int, purged *store.Purged) bool {
	s.Lock()
	defer s.Unlock()

	now := d.now()
	if now < s.earliest {
		return true
	}
	defer s.tidy()
	earliest := store.Forever
	for held := range s.all() {
		switch {
		case now < held.due || !bytes.HasPrefix(s.data(held), mark):
			earliest = min(earliest, held.due)
		case purged.Count >= limit:
			return false
		default:
			d.remove(s, held)
			purged.Count++
			purged.Lag = max(purged.Lag, now-held.due)
		}
	}
	s.earliest = earliest
	return true
}

// Verify implements [store.Driver]. Memory has no settings to check.
func (*Driver) Verify(context.Context) []store.Finding { return nil }

// Close implements [store.Driver]. The records stay, for other Stores that share them.
func (*Driver) Close() error { return nil }
