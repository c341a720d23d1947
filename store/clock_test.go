package store_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

func TestAnInstancesOwnClockNeitherStealsNorProlongsALease(t *testing.T) {
	var elapsed atomic.Int64
	start := time.Now()
	records := memory.NewDriver(memory.Options{Clock: func() time.Time { return start.Add(time.Duration(elapsed.Load())) }})

	// Every bubble's clock starts at the same instant, so a sleep sets one instance's clock alone.
	claimWithSkew := func(skew time.Duration) (answer store.Answer) {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Hour + skew)
			s := store.New(records, store.Options{})
			var err error
			answer, err = s.Claim(t.Context(), store.Request{Scope: store.Scope{Name: "billing"}, Key: "k", Lease: 20 * time.Second})
			require.NoError(t, err)
			require.NoError(t, s.Close()) // As in a crash, a claim stays in the store.
		})
		return answer
	}
	require.Equal(t, store.Acquired, claimWithSkew(0).Status)

	elapsed.Add(int64(5 * time.Second))
	for _, skew := range []time.Duration{time.Minute, -time.Minute} {
		answer := claimWithSkew(skew)
		require.Equal(t, store.Busy, answer.Status, "skew %v", skew)
		assert.Equal(t, 15*time.Second, answer.Wait, "skew %v", skew)
	}

	elapsed.Add(int64(15 * time.Second))
	answer := claimWithSkew(-time.Minute)
	assert.Equal(t, store.Acquired, answer.Status)
	assert.True(t, answer.Reclaimed)
}
