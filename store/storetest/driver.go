package storetest

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

var driverCases = []contractCase{
	{name: "a write lands only on the revision it expects", run: writeNeedsItsRevision},
	{name: "a revision never matches an absent entry", run: revisionNeverMatchesAbsence},
	{name: "a resent write lands once", run: resentWriteLandsOnce},
	{name: "each write of a batch has its own outcome", run: batchOutcomesAreSeparate},
	{name: "IDs and data are opaque bytes", run: bytesAreOpaque},
	{name: "one of many racing writes lands", run: oneRacingWriteLands},
	{name: "age counts from the last write", run: ageCountsFromLastWrite},
	{name: "delete needs the revision, which never returns", run: deleteNeedsRevision},
	{name: "a call whose context has ended reports nothing false", run: endedContextReportsNothingFalse},
}

func (f fixture) requireEntry(entry store.Entry, id store.ID, revision store.Revision, data string) {
	f.Helper()
	require.True(f, entry.Found)
	require.Equal(f, id, entry.ID)
	require.Equal(f, revision, entry.Revision)
	require.Equal(f, data, string(entry.Data))
}

func writeNeedsItsRevision(f fixture) {
	id := freshID()
	require.Equal(f, store.Entry{ID: id}, f.read(id))
	first := f.put(writeOf(id, 0, "first"))
	second := f.put(writeOf(id, first, "second"))
	require.NotEqual(f, first, second)

	for _, stale := range []store.Revision{0, first, second + 1} {
		outcome := f.swap(writeOf(id, stale, "third"))[0]
		require.False(f, outcome.Written)
		f.requireEntry(outcome.Entry, id, second, "second")
	}
	f.requireEntry(f.read(id), id, second, "second")
}

func revisionNeverMatchesAbsence(f fixture) {
	id := freshID()
	outcome := f.swap(writeOf(id, 1, "data"))[0]
	assert.False(f, outcome.Written)
	assert.False(f, outcome.Entry.Found)
	assert.False(f, f.read(id).Found)
}

func resentWriteLandsOnce(f fixture) {
	id := freshID()
	var revision store.Revision
	for _, data := range []string{"created", "updated"} {
		w := writeOf(id, revision, data)
		revision = f.put(w)
		again := f.swap(w)[0]
		require.Equal(f, revision, again.Entry.Revision)
		f.requireEntry(f.read(id), id, revision, data)
	}
}

func sortedIDs(count int) []store.ID {
	ids := make([]store.ID, count)
	for i := range ids {
		ids[i] = freshID()
	}
	slices.SortFunc(ids, func(a, b store.ID) int { return bytes.Compare(a[:], b[:]) })
	return ids
}

func batchOutcomesAreSeparate(f fixture) {
	// In turn: an update, a creation that is too late, a creation, an update of nothing.
	ids := sortedIDs(1024)
	var seeds []store.Write
	for i := 0; i < len(ids); i += 4 {
		seeds = append(seeds, writeOf(ids[i], 0, "old"), writeOf(ids[i+1], 0, ids[i+1].String()))
	}
	seeded := f.swap(seeds...)

	var writes []store.Write
	for i := 0; i < len(ids); i += 4 {
		writes = append(writes,
			writeOf(ids[i], seeded[i/2].Entry.Revision, ids[i].String()), writeOf(ids[i+1], 0, "late"),
			writeOf(ids[i+2], 0, ids[i+2].String()), writeOf(ids[i+3], 7, "nothing"))
	}
	outcomes := f.swap(writes...)

	slices.Reverse(ids) // A read's IDs are in any order.
	entries, err := f.driver.Read(f.Context(), ids)
	require.NoError(f, err)
	require.Len(f, entries, len(ids))
	slices.Reverse(entries)
	for i, outcome := range outcomes {
		id := writes[i].ID
		require.Equal(f, i%2 == 0, outcome.Written, "write %d", i)
		switch i % 4 {
		case 3:
			require.False(f, outcome.Entry.Found || entries[i].Found, "write %d", i)
			continue
		case 1:
			f.requireEntry(outcome.Entry, id, seeded[i/2+1].Entry.Revision, id.String())
		}
		f.requireEntry(entries[i], id, outcome.Entry.Revision, id.String())
	}
}

func bytesAreOpaque(f fixture) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	ids := []store.ID{{}, store.ID(bytes.Repeat([]byte{0xff}, 16)), store.ID([]byte("{a}.*> '\"\r\n\\%_?["))}
	for i, data := range []string{"\x00", string(everyByte), strings.Repeat("\xfe\r\n0", store.MaxResultSize/4+512)} {
		revision := f.put(writeOf(ids[i], 0, data))
		entry := f.read(ids[i])
		assert.Equal(f, revision, entry.Revision)
		assert.True(f, data == string(entry.Data), "%d bytes came back changed", len(data))
	}
}

func oneRacingWriteLands(f fixture) {
	const racers = 4
	ids := sortedIDs(50)
	revisions := make([]store.Revision, len(ids))
	for range 3 {
		var outcomes [racers][]store.Swapped
		var errs [racers]error
		var wg sync.WaitGroup
		for racer := range racers {
			writes := make([]store.Write, len(ids))
			for i, id := range ids {
				writes[i] = writeOf(id, revisions[i], strings.Repeat("x", racer+1))
			}
			wg.Go(func() { outcomes[racer], errs[racer] = f.driver.Swap(f.Context(), writes) })
		}
		wg.Wait()

		for i, id := range ids {
			entry := f.read(id)
			require.NotEqual(f, revisions[i], entry.Revision, "no write landed")
			revisions[i] = entry.Revision
			for racer := range racers {
				require.NoError(f, errs[racer])
				outcome := outcomes[racer][i]
				require.Equal(f, len(entry.Data) == racer+1, outcome.Written)
				if outcome.Err == nil {
					require.Equal(f, entry.Revision, outcome.Entry.Revision, "every racer learns of the winner")
				} else {
					require.ErrorIs(f, outcome.Err, store.ErrLocked)
				}
			}
		}
	}
}

func ageCountsFromLastWrite(f fixture) {
	// The server's clock and this one's needn't tick at quite the same rate.
	const drift = 2 * time.Millisecond
	id := freshID()
	var revision store.Revision
	for range 2 {
		before := time.Now()
		revision = f.put(writeOf(id, revision, "data"))
		f.until("the entry ages", func() bool {
			age := min(f.read(id).Age, f.swap(writeOf(id, 0, "refused"))[0].Entry.Age)
			require.GreaterOrEqual(f, age, time.Duration(0))
			require.LessOrEqual(f, f.read(id).Age, time.Since(before)+drift)
			return age >= 100*time.Millisecond
		})
	}
}

func deleteNeedsRevision(f fixture) {
	id := freshID()
	first := f.put(writeOf(id, 0, "first"))
	second := f.put(writeOf(id, first, "second"))
	require.NoError(f, f.driver.Delete(f.Context(), id, first))
	f.requireEntry(f.read(id), id, second, "second")

	for range 2 {
		require.NoError(f, f.driver.Delete(f.Context(), id, second))
		require.False(f, f.read(id).Found)
	}
	require.False(f, f.swap(writeOf(id, second, "stale"))[0].Written)

	// A marker may expire between the read and the write.
	var outcome store.Swapped
	f.until("the ID is written again", func() bool {
		outcome = f.swap(writeOf(id, outcome.Entry.Revision, "third"))[0]
		return outcome.Written
	})
	assert.NotContains(f, []store.Revision{0, first, second}, outcome.Entry.Revision)
}

func endedContextReportsNothingFalse(f fixture) {
	ctx, cancel := context.WithCancel(f.Context())
	cancel()
	stored, id := freshID(), freshID()
	f.put(writeOf(stored, 0, "data"))

	if entries, err := f.driver.Read(ctx, []store.ID{stored}); err == nil {
		assert.True(f, entries[0].Found)
	} else {
		assert.NotErrorIs(f, err, store.ErrUnusable)
	}
	if outcomes, err := f.driver.Swap(ctx, []store.Write{writeOf(id, 0, "data")}); err == nil {
		assert.True(f, outcomes[0].Written && f.read(id).Found)
	} else {
		assert.NotErrorIs(f, err, store.ErrUnusable)
	}
	assert.True(f, f.read(stored).Found, "the driver still works")
}
