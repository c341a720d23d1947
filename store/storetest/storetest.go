// Package storetest is the contract that every [store.Driver] passes: the
// interface's own promises, and the state machine of a [store.Store] on top of it.
package storetest

import (
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

// Run tests a driver, in parallel subtests. Each call of open returns a driver
// that holds nothing and shares no entries with any other. Run closes it.
func Run(t *testing.T, open func(t *testing.T) store.Driver) {
	t.Helper()
	fresh := func(t *testing.T) fixture {
		driver := open(t)
		t.Cleanup(func() { assert.NoError(t, driver.Close()) })
		return fixture{t, driver}
	}
	// Most cases use IDs of their own, and can share a driver.
	shared := fresh(t).driver
	for _, cases := range [][]contractCase{driverCases, upkeepCases, stateCases, leaseCases, faultCases, raceCases} {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				if c.needsEmpty {
					c.run(fresh(t))
				} else {
					c.run(fixture{t, shared})
				}
			})
		}
	}
}

type contractCase struct {
	name       string
	run        func(fixture)
	needsEmpty bool
}

const (
	// shortLease is for claims that a case waits out, and longLease for the others.
	shortLease = 50 * time.Millisecond
	longLease  = time.Hour

	waitLimit = 30 * time.Second
	pollEvery = 10 * time.Millisecond
)

// A fixture is one case's test and driver. Its methods fail the test on an error.
type fixture struct {
	*testing.T
	driver store.Driver
}

// until polls on the test's own goroutine, so that done may fail the test.
func (f fixture) until(what string, done func() bool) {
	f.Helper()
	for start := time.Now(); !done(); time.Sleep(pollEvery) {
		require.Less(f, time.Since(start), waitLimit, "waiting until %s", what)
	}
}

func (f fixture) swap(writes ...store.Write) []store.Swapped {
	f.Helper()
	outcomes, err := f.driver.Swap(f.Context(), writes)
	require.NoError(f, err)
	require.Len(f, outcomes, len(writes))
	for _, outcome := range outcomes {
		require.NoError(f, outcome.Err)
	}
	return outcomes
}

// put makes a write that must land, and returns its revision.
func (f fixture) put(w store.Write) store.Revision {
	f.Helper()
	outcome := f.swap(w)[0]
	require.True(f, outcome.Written)
	require.NotZero(f, outcome.Entry.Revision)
	return outcome.Entry.Revision
}

func (f fixture) read(id store.ID) store.Entry {
	f.Helper()
	entries, err := f.driver.Read(f.Context(), []store.ID{id})
	require.NoError(f, err)
	require.Len(f, entries, 1)
	return entries[0]
}

// An instance is a Store with a link of its own to the driver, as if in another process.
type instance struct {
	*store.Store
	link *link
	f    fixture
}

func (f fixture) instance() instance {
	l := &link{Driver: f.driver}
	var driver store.Driver = l
	if _, local := f.driver.(store.LocalDriver); local {
		driver = localLink{l}
	}
	s := store.New(driver, store.Options{Lease: longLease, PurgeEvery: -1, Logger: slog.New(slog.DiscardHandler)})
	f.Cleanup(func() { assert.NoError(f, s.Close()) })
	return instance{s, l, f}
}

func (in instance) claim(req store.Request) store.Answer {
	in.f.Helper()
	answer, err := in.Claim(in.f.Context(), req)
	require.NoError(in.f, err)
	return answer
}

func (in instance) acquire(req store.Request) *store.Claim {
	in.f.Helper()
	answer := in.claim(req)
	require.Equal(in.f, store.Acquired, answer.Status)
	return answer.Claim
}

// commit returns the result that stands.
func (in instance) commit(claim *store.Claim, result string) string {
	in.f.Helper()
	answer, err := in.Commit(in.f.Context(), claim, []byte(result))
	require.NoError(in.f, err)
	return string(answer.Result)
}

func (in instance) release(claim *store.Claim, reason string) {
	in.f.Helper()
	require.NoError(in.f, in.Release(in.f.Context(), claim, reason))
}

func (in instance) find(req store.Request) store.Record {
	in.f.Helper()
	record, err := in.Find(in.f.Context(), idOf(req))
	require.NoError(in.f, err)
	return record
}

func (in instance) requireDone(req store.Request, result string) {
	in.f.Helper()
	answer := in.claim(req)
	require.Equal(in.f, store.Done, answer.Status)
	require.Equal(in.f, result, string(answer.Result))
}

// lapsed returns an instance that is cut off, and its claim on req, which has lapsed.
func (f fixture) lapsed(req store.Request) (instance, *store.Claim) {
	f.Helper()
	holder, watcher := f.instance(), f.instance()
	req.Lease = shortLease
	// No renewal gets through, so none can be on its way when the claim has lapsed.
	holder.link.cutAfterWrite()
	claim := holder.acquire(req)
	f.until("the claim lapses", func() bool { return watcher.find(req).LeaseLeft <= 0 })
	return holder, claim
}

func freshRequest() store.Request {
	return store.Request{Scope: store.Scope{Name: "billing", Topic: "payments"}, Key: store.NewKey()}
}

func idOf(req store.Request) store.ID { return req.Scope.ID(req.Key) }

func freshID() store.ID { return idOf(freshRequest()) }

// writeOf returns a write with a new token, which is kept for longer than any case runs.
func writeOf(id store.ID, expect store.Revision, data string) store.Write {
	token := store.Revision(rand.Uint64()>>1 | 1)
	return store.Write{ID: id, Expect: expect, Token: token, Data: []byte(data), Keep: time.Hour}
}
