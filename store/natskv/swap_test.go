package natskv

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

func newDriver(t *testing.T, url string, o Options) *driver {
	t.Helper()
	conn, _ := connect(t, url)
	d, err := openDriver(t.Context(), conn, o)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}

func newWrites(count, size int) []store.Write {
	writes := make([]store.Write, count)
	for i := range writes {
		writes[i] = store.Write{ID: store.ID{byte(i >> 8), byte(i)}, Data: bytes.Repeat([]byte{byte(i)}, size), Keep: time.Hour}
	}
	return writes
}

func TestTheWritesOfABatchGetTheirOwnOutcomes(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"one server":     func(t *testing.T) string { return testenv.NATS(t) },
		"three replicas": func(t *testing.T) string { return testenv.StartNATSCluster(t).URL },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, random := newDriver(t, url(t), Options{}), rand.New(rand.NewPCG(1, 2))
			writes := newWrites(163, 4)
			ids, revisions := make([]store.ID, len(writes)), make([]store.Revision, len(writes))
			for _, stalePercent := range []int{0, 5, 0, 50, 100} {
				stale := make([]bool, len(writes))
				for i := range writes {
					ids[i], writes[i].Expect = writes[i].ID, revisions[i]
					if stale[i] = random.IntN(100) < stalePercent; stale[i] {
						writes[i].Expect = 0
					}
				}
				outcomes, err := d.Swap(t.Context(), writes)
				require.NoError(t, err)

				stored, err := d.Read(t.Context(), ids)
				require.NoError(t, err)
				for i, outcome := range outcomes {
					require.NoError(t, outcome.Err)
					require.Equal(t, !stale[i], outcome.Written)
					require.Equal(t, stored[i].Revision, outcome.Entry.Revision)
					revisions[i] = stored[i].Revision
				}
			}
		})
	}
}

func TestABucketThatFillsWithinABatchFailsTheWritesThatDidNotFit(t *testing.T) {
	t.Parallel()
	d := newDriver(t, testenv.NATS(t), Options{MaxBytes: 4096})
	outcomes, err := d.Swap(t.Context(), newWrites(32, 400))
	require.NoError(t, err)
	require.True(t, outcomes[0].Written)
	require.False(t, outcomes[32-1].Written)
	for i, outcome := range outcomes {
		stored, err := d.Read(t.Context(), []store.ID{{0, byte(i)}})
		require.NoError(t, err)
		if assert.Equal(t, stored[0].Found, outcome.Written); !outcome.Written {
			assert.ErrorIs(t, outcome.Err, store.ErrFull)
		}
	}
}
