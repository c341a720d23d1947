package store_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

func TestClaimsAreRenewedTogetherAtAThirdOfTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.NewDriver())
		var claims []*store.Claim
		for i := range 100 {
			claims = append(claims, r.acquire(t, fmt.Sprint(i)))
		}
		swaps := slowSwaps(t, r)
		time.Sleep(store.DefaultLease + time.Second)
		assert.EqualValues(t, 3, swaps.Load())
		for _, c := range claims {
			require.NoError(t, c.Err())
		}
	})
}

func TestRenewalsDoNotQueueBehindClaims(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.NewDriver())
		held := r.acquire(t, "held")
		unblock := make(chan struct{})
		r.link.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
			if writes[0].ID != held.ID() {
				<-unblock
			}
			return next(ctx, writes)
		})
		var claimers sync.WaitGroup
		for i := range 20 {
			claimers.Go(func() { _, _ = r.Claim(t.Context(), request(fmt.Sprint(i))) })
			synctest.Wait()
		}
		time.Sleep(5 * store.DefaultLease)
		assert.NoError(t, held.Err())
		close(unblock)
		claimers.Wait()
	})
}

func TestACutOffHolderIsCancelledBeforeARivalCanTakeOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		records := memory.NewDriver()
		a, b := newRig(t, records), newRig(t, records)
		ctx, stop := a.acquire(t, "k").Context(t.Context())
		defer stop(nil)
		a.link.Down.Store(true)

		<-ctx.Done()
		assert.ErrorIs(t, context.Cause(ctx), store.ErrLeaseLost)
		answer, err := b.Claim(t.Context(), request("k"))
		require.NoError(t, err)
		assert.Equal(t, store.Busy, answer.Status)

		time.Sleep(answer.Wait)
		assert.True(t, b.acquire(t, "k").Reclaimed())
	})
}

func TestCommitRidesOutAnOutageAndOutlivesItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.NewDriver())
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		commit := func(ctx context.Context, key string, outage time.Duration) error {
			claim := r.acquire(t, key)
			r.link.Down.Store(true)
			time.AfterFunc(outage, func() { r.link.Down.Store(false) })
			_, err := r.Commit(ctx, claim, nil)
			return err
		}
		assert.NoError(t, commit(t.Context(), "long outage", time.Hour))
		assert.NoError(t, commit(ended, "short outage, ended context", 3*time.Second))
		assert.ErrorIs(t, commit(ended, "long outage, ended context", time.Hour), faulty.ErrDown)
	})
}

func TestAClaimThatLandedDuringAnOutageIsTakenUpAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.NewDriver())
		r.link.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
			_, _ = next(ctx, writes)
			r.link.Down.Store(true)
			return nil, faulty.ErrDown
		})
		_, err := r.Claim(t.Context(), request("k"))
		require.ErrorIs(t, err, faulty.ErrDown)
		require.ErrorIs(t, r.Health().Err, faulty.ErrDown)

		r.link.OnSwap(nil)
		r.link.Down.Store(false)
		assert.False(t, r.acquire(t, "k").Reclaimed())
		assert.NoError(t, r.Health().Err)
	})
}

func TestPurgingRunsByItselfUntilDrained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.NewDriver())
		reqs := make([]store.Request, 4500)
		for i := range reqs {
			reqs[i] = request(fmt.Sprint(i))
			reqs[i].Retention = 10 * time.Minute
		}
		reqs[0].Retention = store.Forever
		_, err := r.Mark(t.Context(), reqs...)
		require.NoError(t, err)
		count := func() (n int) {
			for _, err := range r.Records(t.Context()) {
				require.NoError(t, err)
				n++
			}
			return n
		}
		time.Sleep(10*time.Minute - time.Second)
		assert.Equal(t, len(reqs), count())
		time.Sleep(time.Minute + 2*time.Second)
		assert.Equal(t, 1, count())
	})
}

func TestAClosedStoreLosesItsClaimsAndRefusesNewOnes(t *testing.T) {
	r := newRig(t, memory.NewDriver())
	claim := r.acquire(t, "k")
	require.NoError(t, r.Close())
	assert.ErrorIs(t, claim.Err(), store.ErrLeaseLost)
	_, err := r.Claim(t.Context(), request("other"))
	assert.ErrorIs(t, err, store.ErrUnusable)
}
