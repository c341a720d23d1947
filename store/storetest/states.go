package storetest

import (
	"bytes"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

var stateCases = []contractCase{
	{name: "a key is busy while held and done once committed", run: keyIsBusyThenDone},
	{name: "a released key is acquired again", run: releasedKeyIsAcquired},
	{name: "another payload under a done key is a mismatch", run: otherPayloadIsMismatch},
	{name: "the first result stays", run: firstResultStays},
	{name: "work is recorded though its claim has gone", run: workIsRecordedWithoutClaim},
	{name: "the largest result is stored", run: largestResultIsStored},
	{name: "scopes and keys never share a record", run: scopesAreApart},
	{name: "a buried delivery doesn't run again, and others do", run: deadLetterIsRemembered},
	{name: "a forgotten key runs again", run: forgottenKeyRunsAgain},
	{name: "foreign data is never overwritten", run: foreignDataStays},
	{name: "a newer format is an error", run: newerFormatIsRefused},
}

func keyIsBusyThenDone(f fixture) {
	a, b, req := f.instance(), f.instance(), freshRequest()
	require.Equal(f, store.StateMissing, b.find(req).State)
	claim := a.acquire(req)
	assert.False(f, claim.Reclaimed())

	for _, in := range []instance{a, b} {
		busy := in.claim(req)
		require.Equal(f, store.Busy, busy.Status)
		assert.InDelta(f, longLease, busy.Wait, float64(waitLimit))
		assert.LessOrEqual(f, busy.Wait, longLease)
	}
	assert.Equal(f, store.StateClaimed, b.find(req).State)

	assert.Equal(f, "receipt", a.commit(claim, "receipt"))
	b.requireDone(req, "receipt")
	assert.Equal(f, req.Scope, b.find(req).Scope)
}

func releasedKeyIsAcquired(f fixture) {
	const reason = "it's \"broken\"\x00\r\n\xff"
	a, b, req := f.instance(), f.instance(), freshRequest()
	first := a.acquire(req)
	a.release(first, reason)
	a.release(first, "again")
	record := b.find(req)
	assert.Equal(f, store.StateReleased, record.State)
	assert.Equal(f, reason, record.Reason)

	second := b.acquire(req)
	assert.False(f, second.Reclaimed())
	assert.Greater(f, second.Fence(), first.Fence())
}

func otherPayloadIsMismatch(f fixture) {
	in, req := f.instance(), freshRequest()
	req.Fingerprint = store.Fingerprint{Settings: 1, Sum: [32]byte{1}}
	in.commit(in.acquire(req), "receipt")

	for fingerprint, want := range map[store.Fingerprint]store.Status{
		{Settings: 1, Sum: [32]byte{1}}:        store.Done,
		{Settings: 1, Sum: [32]byte{1, 31: 1}}: store.Mismatch,
		{Settings: 2, Sum: [32]byte{2}}:        store.Done,
		{}:                                     store.Done,
	} {
		req.Fingerprint = fingerprint
		assert.Equal(f, want, in.claim(req).Status, "%v", fingerprint)
	}
}

func firstResultStays(f fixture) {
	in, req := f.instance(), freshRequest()
	claim := in.acquire(req)
	in.commit(claim, "first")
	assert.Equal(f, "first", in.commit(claim, "second"))
	in.release(claim, "too late")
	in.requireDone(req, "first")
}

func workIsRecordedWithoutClaim(f fixture) {
	in := f.instance()
	erased := func() (store.Request, *store.Claim) {
		req := freshRequest()
		claim := in.acquire(req)
		require.NoError(f, f.driver.Delete(f.Context(), claim.ID(), f.read(claim.ID()).Revision))
		return req, claim
	}
	req, claim := erased()
	in.commit(claim, "receipt")
	in.requireDone(req, "receipt")

	req, claim = erased()
	in.release(claim, "failed")
	assert.Equal(f, store.StateMissing, in.find(req).State)

	claim = in.acquire(req)
	in.release(claim, "failed")
	in.commit(claim, "after all")
	in.requireDone(req, "after all")
}

func largestResultIsStored(f fixture) {
	in, req := f.instance(), freshRequest()
	long := strings.Repeat("s", 1000)
	req.Scope = store.Scope{Name: long, Topic: long, Tenant: long}
	result := bytes.Repeat([]byte{0xfe}, store.MaxResultSize)
	_, err := in.Commit(f.Context(), in.acquire(req), result)
	require.NoError(f, err)
	assert.True(f, bytes.Equal(result, in.claim(req).Result))
}

func scopesAreApart(f fixture) {
	in, name := f.instance(), store.NewKey()
	for _, req := range []store.Request{
		{Scope: store.Scope{Name: name, Tenant: "a:b"}, Key: "c"},
		{Scope: store.Scope{Name: name, Tenant: "a"}, Key: "b:c"},
		{Scope: store.Scope{Name: name, Tenant: "z"}, Key: "c"},
		{Scope: store.Scope{Name: name, Topic: "z"}, Key: "c"},
		{Scope: store.Scope{Name: name + "z"}, Key: "c"},
		{Scope: store.Scope{Name: name}, Key: "zc"},
		{Scope: store.Scope{Name: name}, Key: "zc\x00"},
		{Scope: store.Scope{Name: name, Topic: "\xff\x00"}, Key: strings.Repeat("\xff *.>", 20_000)},
	} {
		in.commit(in.acquire(req), req.Scope.Tenant)
		in.requireDone(req, req.Scope.Tenant)
	}
}

func deadLetterIsRemembered(f fixture) {
	in, req := f.instance(), freshRequest()
	req.Delivery = 41
	require.NoError(f, (*keys.Store)(in.Core()).ReleaseAsDeadLetter(f.Context(), in.acquire(req), "poison"))
	assert.Equal(f, keys.DeadLettered, in.claim(req).Status)
	req.Delivery = 42
	in.acquire(req)
}

func forgottenKeyRunsAgain(f fixture) {
	in, req := f.instance(), freshRequest()
	first := in.acquire(req)
	require.ErrorIs(f, in.Forget(f.Context(), idOf(req)), store.ErrBusy)
	in.commit(first, "receipt")

	require.NoError(f, in.Forget(f.Context(), idOf(req)))
	assert.Equal(f, store.StateMissing, in.find(req).State)
	assert.Greater(f, in.acquire(req).Fence(), first.Fence())
}

func foreignDataStays(f fixture) {
	const data = `{"session":"not a record"}`
	in, req := f.instance(), freshRequest()
	revision := f.put(writeOf(idOf(req), 0, data))

	_, err := in.Claim(f.Context(), req)
	require.ErrorIs(f, err, store.ErrForeignData)
	require.ErrorContains(f, err, idOf(req).String())
	require.ErrorIs(f, in.Forget(f.Context(), idOf(req)), store.ErrForeignData)
	assert.Equal(f, store.StateMissing, in.find(req).State)
	f.requireEntry(f.read(idOf(req)), idOf(req), revision, data)
}

func newerFormatIsRefused(f fixture) {
	in, req := f.instance(), freshRequest()
	in.commit(in.acquire(req), "")
	entry := f.read(idOf(req))
	newer := bytes.Clone(entry.Data)
	newer[2]++ // A record's version follows two bytes that mark it as one.
	revision := f.put(writeOf(entry.ID, entry.Revision, string(newer)))

	_, err := in.Claim(f.Context(), req)
	require.ErrorIs(f, err, store.ErrNewerFormat)
	_, err = in.Find(f.Context(), entry.ID)
	require.ErrorIs(f, err, store.ErrNewerFormat)
	f.requireEntry(f.read(entry.ID), entry.ID, revision, string(newer))
}
