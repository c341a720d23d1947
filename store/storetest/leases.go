package storetest

import (
	"context"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

var leaseCases = []contractCase{
	{name: "a held claim is renewed past its lease", run: heldClaimIsRenewed},
	{name: "a dead holder's key is reclaimed after the lease", run: deadHoldersKeyIsReclaimed},
	{name: "a holder that is cut off is told", run: cutOffHolderIsTold},
	{name: "a lapsed claim that nobody took can still end", run: lapsedClaimCanStillEnd},
	{name: "a stale owner can't touch the new holder's claim", run: staleOwnerIsFencedOff},
	{name: "a stale owner's work counts once the new holder has lapsed", run: staleOwnerOutlastsSuccessor},
	{name: "a takeover doesn't erase a commit", run: takeoverSparesCommit},
}

func heldClaimIsRenewed(f fixture) {
	// A stalled machine can miss a renewal. Then the holder must know, and gets a longer lease.
	for lease := 500 * time.Millisecond; ; lease *= 2 {
		require.Less(f, lease, waitLimit/2, "no lease was kept")
		a, b, req := f.instance(), f.instance(), freshRequest()
		req.Lease, req.Retention = lease, time.Second
		claim := a.acquire(req)

		start, status := time.Now(), store.Busy
		f.until("three leases have passed", func() bool {
			status = b.claim(req).Status
			return status != store.Busy || time.Since(start) > 3*lease
		})
		if claim.Err() == nil {
			require.Equal(f, store.Busy, status, "the key was taken from a holder that believes it has it")
			a.commit(claim, "receipt")
			return
		}
	}
}

func deadHoldersKeyIsReclaimed(f fixture) {
	dead, b, req := f.instance(), f.instance(), freshRequest()
	short := req
	short.Lease = 4 * shortLease
	start := time.Now()
	first := dead.acquire(short)
	require.NoError(f, dead.Close())

	var answer store.Answer
	f.until("the key is acquired", func() bool {
		answer = b.claim(req)
		return answer.Status != store.Busy
	})
	require.Equal(f, store.Acquired, answer.Status)
	assert.GreaterOrEqual(f, time.Since(start), short.Lease)
	assert.True(f, answer.Reclaimed)
	assert.Greater(f, answer.Claim.Fence(), first.Fence())
}

func cutOffHolderIsTold(f fixture) {
	_, claim := f.lapsed(freshRequest())
	require.ErrorIs(f, claim.Err(), store.ErrLeaseLost)
	work, stop := claim.Context(f.Context())
	defer stop(nil)
	assert.ErrorIs(f, context.Cause(work), store.ErrLeaseLost)
}

func lapsedClaimCanStillEnd(f fixture) {
	req := freshRequest()
	in, claim := f.lapsed(req)
	in.link.restore()
	in.commit(claim, "receipt")
	in.requireDone(req, "receipt")

	req = freshRequest()
	in, claim = f.lapsed(req)
	in.link.restore()
	in.release(claim, "failed")
	assert.Equal(f, "failed", in.find(req).Reason)
}

func staleOwnerIsFencedOff(f fixture) {
	for _, wake := range []func(instance, *store.Claim) error{
		func(a instance, c *store.Claim) error { return a.Extend(f.Context(), c) },
		func(a instance, c *store.Claim) error {
			_, err := a.Commit(f.Context(), c, []byte("stale"))
			return err
		},
		func(a instance, c *store.Claim) error {
			a.release(c, "stale")
			return c.Err()
		},
		func(a instance, c *store.Claim) error {
			require.NoError(f, (*keys.Store)(a.Core()).ReleaseAsDeadLetter(f.Context(), c, "stale"))
			return c.Err()
		},
	} {
		b, req := f.instance(), freshRequest()
		req.Delivery = 1
		a, stale := f.lapsed(req)
		current := b.acquire(req)
		before := f.read(current.ID())

		a.link.restore()
		require.ErrorIs(f, wake(a, stale), store.ErrLeaseLost)
		f.requireEntry(f.read(current.ID()), before.ID, before.Revision, string(before.Data))
		b.commit(current, "current")
		assert.Equal(f, "current", a.commit(stale, "stale"))
	}
}

func staleOwnerOutlastsSuccessor(f fixture) {
	req := freshRequest()
	a, first := f.lapsed(req)
	f.lapsed(req)
	a.link.restore()
	a.commit(first, "first")
	a.requireDone(req, "first")
}

func takeoverSparesCommit(f fixture) {
	b, req := f.instance(), freshRequest()
	a, claim := f.lapsed(req)
	// A commits while the reply that shows B the lapsed claim is on its way.
	b.link.once(func(send func() ([]store.Swapped, error)) ([]store.Swapped, error) {
		outcomes, err := send()
		a.link.restore()
		_, commitErr := a.Commit(f.Context(), claim, []byte("receipt"))
		assert.NoError(f, commitErr)
		return outcomes, err
	})
	b.requireDone(req, "receipt")
}
