package storetest

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

var upkeepCases = []contractCase{
	{name: "a scan yields what is stored", run: scanYieldsWhatIsStored, needsEmpty: true},
	{name: "verifying passes and leaves nothing behind", run: verifyLeavesNothing, needsEmpty: true},
	{name: "an entry stays for its last write's keep", run: entryStaysForItsKeep, needsEmpty: true},
	{name: "purging spares claims and unexpired keys", run: purgeSparesTheLiving, needsEmpty: true},
	{name: "a search finds a key under every topic and tenant", run: searchFindsEveryScope},
}

// scan returns the data of each entry under prefix.
func (f fixture) scan(prefix []byte) map[store.ID]string {
	f.Helper()
	found := map[store.ID]string{}
	for entry, err := range f.driver.Scan(f.Context(), prefix) {
		require.NoError(f, err)
		require.True(f, entry.Found)
		require.NotZero(f, entry.Revision)
		require.False(f, entry.Due)
		found[entry.ID] = string(entry.Data)
	}
	return found
}

func scanYieldsWhatIsStored(f fixture) {
	require.Empty(f, f.scan(nil))
	want := map[store.ID]string{}
	for ids := range slices.Chunk(sortedIDs(2100), 700) {
		var writes []store.Write
		for _, id := range ids {
			writes, want[id] = append(writes, writeOf(id, 0, id.String())), id.String()
		}
		f.swap(writes...)
	}
	// Two IDs at the ends of a prefix's range, and their neighbours outside it.
	low := store.ID{9, 0xff, 0xff, 0xff}
	high := store.ID(append([]byte{9}, slices.Repeat([]byte{0xff}, 15)...))
	for _, id := range []store.ID{low, high, {9, 0xff, 0xff, 0xfe, 0xff}, {10}} {
		f.put(writeOf(id, f.put(writeOf(id, 0, "replaced")), "near"))
		want[id] = "near"
	}
	deleted := store.ID{9, 0xff, 0xff, 0xff, 1}
	require.NoError(f, f.driver.Delete(f.Context(), deleted, f.put(writeOf(deleted, 0, "deleted"))))

	assert.Equal(f, map[store.ID]string{low: "near", high: "near"}, f.scan(low[:store.IDPrefixSize]))
	assert.Empty(f, f.scan([]byte{0xff, 0xff, 0xff, 0xff}))
	// A full listing decides nothing, so it may come from a replica that lags.
	f.until("the listing is whole", func() bool { return maps.Equal(want, f.scan(nil)) })

	for _, err := range f.driver.Scan(f.Context(), nil) {
		require.NoError(f, err)
		break // The runtime panics if the driver yields again.
	}
}

func verifyLeavesNothing(f fixture) {
	require.NoError(f, f.instance().Verify(f.Context()))
	f.until("nothing is listed", func() bool { return len(f.scan(nil)) == 0 })
}

func entryStaysForItsKeep(f fixture) {
	const keep, limit = 1100 * time.Millisecond, 2
	put := func(data string, keeps ...time.Duration) store.ID {
		w := writeOf(freshID(), 0, "")
		for _, keep := range keeps {
			w = writeOf(w.ID, w.Expect, data)
			w.Keep = keep
			// On a slow machine the write before may have expired.
			for outcome := (store.Swapped{}); !outcome.Written; w.Expect = outcome.Entry.Revision {
				outcome = f.swap(w)[0]
			}
		}
		return w.ID
	}
	staying := []store.ID{
		put("mark", store.Forever), put("mark", store.Forever-1), put("mark", keep/2, store.Forever), put("mark", keep/2, time.Hour),
	}
	unmarked := put("other", time.Nanosecond)
	start := time.Now()
	due := []store.ID{
		put("mark", keep), put("mark and more", keep), put("mark", keep), put("mark", time.Hour, keep), put("mark", store.Forever, keep),
	}

	purged := 0
	f.until("the due entries are gone", func() bool {
		batch, err := f.driver.Purge(f.Context(), []byte("mark"), limit)
		require.NoError(f, err)
		require.LessOrEqual(f, batch.Count, limit)
		require.GreaterOrEqual(f, batch.Lag, time.Duration(0))
		purged += batch.Count
		entries, err := f.driver.Read(f.Context(), due)
		require.NoError(f, err)
		left := len(slices.DeleteFunc(entries, func(e store.Entry) bool { return !e.Found }))
		if left < len(due) {
			require.GreaterOrEqual(f, time.Since(start), keep, "an entry went early")
		}
		return left == 0
	})
	for i, id := range staying {
		assert.True(f, f.read(id).Found, "entry %d", i)
	}
	// A server that expires entries by itself has purged none.
	if purged > 0 {
		assert.Len(f, due, purged)
		assert.True(f, f.read(unmarked).Found, "data without the mark was purged")
	}
}

func purgeSparesTheLiving(f fixture) {
	in := f.instance()
	held, kept, brief := freshRequest(), freshRequest(), freshRequest()
	held.Retention, brief.Retention = time.Millisecond, time.Millisecond
	claim := in.acquire(held)
	in.commit(in.acquire(kept), "kept")
	first := in.acquire(brief)
	in.commit(first, "brief")

	f.until("the brief key is gone", func() bool {
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() {
				_, err := in.Purge(f.Context())
				assert.NoError(f, err)
			})
		}
		wg.Wait()
		return in.find(brief).State == store.StateMissing
	})
	in.requireDone(kept, "kept")
	assert.NoError(f, in.Extend(f.Context(), claim))
	assert.Greater(f, in.acquire(brief).Fence(), first.Fence(), "the fence rises after a purge too")
}

func searchFindsEveryScope(f fixture) {
	in, req := f.instance(), freshRequest()
	scopes := []store.Scope{{Name: "billing", Topic: "a"}, {Name: "billing", Topic: "b"}, {Name: "billing", Topic: "b", Tenant: "t"}}
	for _, req.Scope = range append([]store.Scope{{Name: "shipping", Topic: "a"}}, scopes...) {
		in.commit(in.acquire(req), "")
	}
	records, err := in.Search(f.Context(), "billing", req.Key)
	require.NoError(f, err)
	var found []store.Scope
	for _, record := range records {
		found = append(found, record.Scope)
	}
	assert.ElementsMatch(f, scopes, found)
}
