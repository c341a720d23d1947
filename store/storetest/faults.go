package storetest

import (
	"context"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

var faultCases = []contractCase{
	{name: "each step survives a lost request", run: survives(loseRequest)},
	{name: "each step survives a reply lost after the write landed", run: survives(loseReply)},
	{name: "each step survives being sent twice", run: survives(resend)},
	{name: "a claim in doubt is taken up by the next", run: doubtfulClaimIsResumed},
	{name: "commit and release outlive their context", run: endingOutlivesContext},
}

// survives takes a key through its life, with the fault on the first swap of each step.
func survives(trouble fault) func(fixture) {
	return func(f fixture) {
		in, req := f.instance(), freshRequest()
		in.link.once(trouble)
		claim := in.acquire(req)
		assert.False(f, claim.Reclaimed(), "its own write was taken for another's")

		in.link.once(trouble)
		require.NotErrorIs(f, in.Extend(f.Context(), claim), store.ErrLeaseLost)
		require.NoError(f, in.Extend(f.Context(), claim))

		in.link.once(trouble)
		in.release(claim, "failed")
		require.NoError(f, claim.Err())
		require.Equal(f, "failed", in.find(req).Reason)

		claim = in.acquire(req)
		in.link.once(trouble)
		assert.Equal(f, "receipt", in.commit(claim, "receipt"))
		f.instance().requireDone(req, "receipt")
	}
}

func doubtfulClaimIsResumed(f fixture) {
	in, req := f.instance(), freshRequest()
	in.link.set(loseReply)
	_, err := in.Claim(f.Context(), req)
	require.ErrorIs(f, err, errLink)
	require.Equal(f, store.Busy, f.instance().claim(req).Status)

	in.link.restore()
	assert.False(f, in.acquire(req).Reclaimed())
}

func endingOutlivesContext(f fixture) {
	ended, cancel := context.WithCancel(f.Context())
	cancel()
	in, req := f.instance(), freshRequest()
	require.NoError(f, in.Release(ended, in.acquire(req), "timed out"))
	_, err := in.Commit(ended, in.acquire(req), []byte("receipt"))
	require.NoError(f, err)
	in.requireDone(req, "receipt")
}
