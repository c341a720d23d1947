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

func calmDriver(t *testing.T, url string, o Options) *driver {
	t.Helper()
	conn, _ := connect(t, url)
	d, err := openDriver(t.Context(), conn, o)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	d.calm.Store(true)
	return d
}

func newWrites(count, size int) []store.Write {
	writes := make([]store.Write, count)
	for i := range writes {
		writes[i] = store.Write{ID: store.ID{byte(i >> 8), byte(i)}, Data: bytes.Repeat([]byte{byte(i)}, size), Keep: time.Hour}
	}
	return writes
}

func TestWritesThatShareAReplySubjectGetTheirOwnOutcomes(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"one server":     func(t *testing.T) string { return testenv.NATS(t) },
		"three replicas": func(t *testing.T) string { return testenv.StartNATSCluster(t).URL },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, random := calmDriver(t, url(t), Options{}), rand.New(rand.NewPCG(1, 2))
			writes := newWrites(5*groupSize+3, 4)
			ids, revisions := make([]store.ID, len(writes)), make([]store.Revision, len(writes))
			for _, stalePercent := range []int{0, 5, 0, 50, 100} {
				stale := make([]bool, len(writes))
				for i := range writes {
					ids[i], writes[i].Expect = writes[i].ID, revisions[i]
					if stale[i] = random.IntN(100) < stalePercent; stale[i] {
						writes[i].Expect = 0
					}
				}
				d.calm.Store(true)
				outcomes, err := d.Swap(t.Context(), writes)
				require.NoError(t, err)
				assert.Equal(t, stalePercent == 0, d.calm.Load())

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

func TestABucketThatFillsWithinAGroupFailsTheWritesThatDidNotFit(t *testing.T) {
	t.Parallel()
	d := calmDriver(t, testenv.NATS(t), Options{MaxBytes: 4096})
	outcomes, err := d.Swap(t.Context(), newWrites(groupSize, 400))
	require.NoError(t, err)
	require.True(t, outcomes[0].Written)
	require.False(t, outcomes[groupSize-1].Written)
	for i, outcome := range outcomes {
		stored, err := d.Read(t.Context(), []store.ID{{0, byte(i)}})
		require.NoError(t, err)
		if assert.Equal(t, stored[0].Found, outcome.Written); !outcome.Written {
			assert.ErrorIs(t, outcome.Err, store.ErrFull)
		}
	}
}

func TestAWriteThatMayHaveLandedIsNotReportedAsRefused(t *testing.T) {
	t.Parallel()
	s := swap{writes: newWrites(3, 1), outcomes: make([]store.Swapped, 3)}
	// Revision 8 was the second write's or the third's, and both have been overwritten.
	open := s.settle(group{indexes: []int{0, 1, 2}, landed: []store.Revision{7, 8}}, []store.Entry{{Revision: 7}, {Revision: 9}, {Revision: 10}})
	assert.Empty(t, open)
	assert.Equal(t, []store.Swapped{written(7), {Err: errOvertaken}, {Err: errOvertaken}}, s.outcomes)
}
