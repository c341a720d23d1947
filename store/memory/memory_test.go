package memory_test

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/steps"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestContract(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(*testing.T) store.Driver { return memory.NewLocalDriver() })
}

// open returns a store whose clock moves only by advance.
func open(t *testing.T, o memory.Options) (s *store.Store, advance func(time.Duration)) {
	var passed atomic.Int64
	o.Clock = func() time.Time { return time.Unix(0, passed.Load()) }
	o.Store = store.Options{Retention: time.Hour, PurgeEvery: -1, Logger: slog.New(slog.DiscardHandler)}
	s = memory.New(o)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s, func(d time.Duration) { passed.Add(int64(d)) }
}

func TestFullStoreRefusesNewKeysAndEvictsNone(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]memory.Options{"records": {Capacity: 1}, "bytes": {MaxBytes: 10}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, advance := open(t, o)
			held, err := s.Claim(t.Context(), steps.Key(1))
			require.NoError(t, err)
			_, err = s.Claim(t.Context(), steps.Key(2))
			require.ErrorIs(t, err, store.ErrFull)
			require.ErrorContains(t, err, "Options.Capacity")
			_, err = s.Commit(t.Context(), held.Claim, make([]byte, 1000))
			require.NoError(t, err, "work in hand still finishes")

			advance(time.Hour - 1)
			purged, err := s.Purge(t.Context())
			require.NoError(t, err)
			require.Zero(t, purged)
			again, err := s.Claim(t.Context(), steps.Key(1))
			require.NoError(t, err)
			require.Equal(t, store.Done, again.Status)

			advance(1)
			purged, err = s.Purge(t.Context())
			require.NoError(t, err)
			require.Equal(t, 1, purged)
			next, err := s.Claim(t.Context(), steps.Key(2))
			require.NoError(t, err)
			assert.Equal(t, store.Acquired, next.Status)
		})
	}
}

func TestRacingWritersFillExactlyTheCapacity(t *testing.T) {
	t.Parallel()
	s, _ := open(t, memory.Options{Capacity: 100})
	var admitted atomic.Int32
	var wg sync.WaitGroup
	for i := range 400 {
		wg.Go(func() {
			if _, err := s.Mark(t.Context(), steps.Key(i)); err == nil {
				admitted.Add(1)
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 100, admitted.Load())
}

func TestPurgeDrainsABacklogOfManyBatches(t *testing.T) {
	t.Parallel()
	const each = 5000
	s, advance := open(t, memory.Options{})
	for i := range 2 * each {
		if i == each {
			advance(time.Minute)
		}
		_, err := s.Mark(t.Context(), steps.Key(i))
		require.NoError(t, err)
	}
	advance(time.Hour - time.Minute)
	due := 0
	for record, err := range s.Records(t.Context()) {
		require.NoError(t, err)
		if record.Due {
			due++
		}
	}
	assert.Equal(t, each, due)

	for _, want := range []int{each, each, 0} {
		purged, err := s.Purge(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, purged)
		advance(time.Minute)
	}
}
