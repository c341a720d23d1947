package store_test

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

// slowSwaps makes each swap take a millisecond, checks its order and counts it.
func slowSwaps(t *testing.T, r rig) *atomic.Int32 {
	var swaps atomic.Int32
	r.link.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
		swaps.Add(1)
		for i := 1; i < len(writes); i++ {
			assert.Negative(t, bytes.Compare(writes[i-1].ID[:], writes[i].ID[:]), "IDs ascend and don't repeat")
		}
		time.Sleep(time.Millisecond)
		return next(ctx, writes)
	})
	return &swaps
}

func TestANewKeyCostsTwoSwapsAndADuplicateOneWithNoWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.NewDriver())
		swaps, start := slowSwaps(t, r), time.Now()

		_, err := r.Commit(t.Context(), r.acquire(t, "k"), nil)
		require.NoError(t, err)
		assert.EqualValues(t, 2, swaps.Load())

		answer, err := r.Claim(t.Context(), request("k"))
		require.NoError(t, err)
		assert.Equal(t, store.Done, answer.Status)
		assert.EqualValues(t, 3, swaps.Load())
		assert.Equal(t, 3*time.Millisecond, time.Since(start))
	})
}

func TestACommitAndTheNextClaimShareOneSwap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.NewDriver())
		s, swaps := (*keys.Store)(r.Store), slowSwaps(t, r)
		first, second := s.StartClaim(new(request("first"))), s.StartClaim(new(request("second")))
		s.Send(t.Context(), first)
		_, err := first.Claimed(t.Context())
		require.NoError(t, err)

		first.StartCommit(nil)
		s.Send(t.Context(), first, second)
		assert.EqualValues(t, 2, swaps.Load())
		_, err = first.Committed(t.Context())
		require.NoError(t, err)
		next, err := second.Claimed(t.Context())
		require.NoError(t, err)
		assert.Equal(t, store.Acquired, next.Status)
		_, err = r.Commit(t.Context(), next.Claim, nil)
		require.NoError(t, err)
		for _, key := range []string{"first", "second"} {
			record, err := r.Find(t.Context(), request(key).Scope.ID(key))
			require.NoError(t, err)
			assert.Equal(t, store.StateDone, record.State)
		}
	})
}

func TestConcurrentClaimsShareSwapsAndEachKeyHasOneWinner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.NewDriver())
		swaps := slowSwaps(t, r)

		var claimers sync.WaitGroup
		var winners atomic.Int32
		for i := range 900 {
			claimers.Go(func() {
				answer, err := r.Claim(t.Context(), request(fmt.Sprint(i/3)))
				assert.NoError(t, err)
				if answer.Status == store.Acquired {
					winners.Add(1)
				}
			})
		}
		claimers.Wait()
		assert.EqualValues(t, 300, winners.Load())
		assert.LessOrEqual(t, swaps.Load(), int32(12))
	})
}

func TestALockedRecordIsBusyAndItsNeighboursGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.NewDriver())
		locked := request("").Scope.ID("locked")
		r.link.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
			outcomes, err := next(ctx, writes)
			for i := range writes {
				if writes[i].ID == locked {
					outcomes[i] = store.Swapped{Err: store.ErrLocked}
				}
			}
			return outcomes, err
		})
		answers, err := r.Mark(t.Context(), request("a"), request("locked"), request("b"))
		require.NoError(t, err)
		assert.Equal(t, []store.Status{store.Acquired, store.Busy, store.Acquired},
			[]store.Status{answers[0].Status, answers[1].Status, answers[2].Status})
		assert.NoError(t, r.Health().Err, "contention is not an outage")
	})
}

func TestACancelledClaimDoesNotWaitForAHungStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.NewDriver())
		r.link.OnSwap(func(ctx context.Context, _ []store.Write, _ faulty.Swap) ([]store.Swapped, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		_, err := r.Claim(ctx, request("k"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.LessOrEqual(t, time.Since(start), 2*time.Second)
	})
}

func TestEachCallHasItsFullTimeWhateverBecameOfTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, memory.NewDriver())
		r.link.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
			deadline, _ := ctx.Deadline()
			assert.InDelta(t, 10, time.Until(deadline).Seconds(), 0.25)
			assert.NoError(t, ctx.Err())
			if writes[0].ID == request("hung").Scope.ID("hung") {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			time.Sleep(100 * time.Millisecond)
			return next(ctx, writes)
		})
		_, err := r.Mark(t.Context(), request("hung"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		for i := range 200 {
			_, err := r.Mark(t.Context(), request(fmt.Sprint(i)))
			require.NoError(t, err)
		}
	})
}
