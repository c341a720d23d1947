package storetest

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

func rivalCases[T any]() []txCase[T] {
	return []txCase[T]{
		{name: "a key in an open transaction is busy for others", run: openKeyIsBusy[T]},
		{name: "of racing copies one runs", run: oneRacingCopyRuns[T]},
		{name: "locked keys fail alone", run: lockedKeysFailAlone[T], needsServer: true},
		{name: "a silent holder's transaction is ended", run: silentHolderIsEnded[T], needsServer: true},
	}
}

// rival has its own count of open transactions, as another process would.
func (f txFixture[T]) rival() *store.TxStore[T] { return store.NewTx(f.txs.Store, f.db.TxDriver) }

func openKeyIsBusy[T any](f txFixture[T]) {
	req := freshRequest()
	holder := f.worked(req)
	for _, reqs := range [][]store.Request{{req}, {freshRequest(), req}} {
		_, err := keys.TxOf(f.rival()).Begin(f.Context(), reqs...)
		require.ErrorIs(f, err, store.ErrBusy)
	}
	require.Equal(f, store.Busy, f.instance().claim(req).Status)
	require.NoError(f, holder.Commit(f.Context()))
	require.Equal(f, store.Done, f.begin(req).Answers[0].Status)
}

func oneRacingCopyRuns[T any](f txFixture[T]) {
	for range 10 {
		req := freshRequest()
		var runs atomic.Int32
		deliver := func() error {
			txn, err := keys.TxOf(f.rival()).Begin(f.Context(), req)
			if err != nil {
				return err
			}
			defer txn.Rollback(f.Context())
			if txn.Answers[0].Status == store.Done {
				return nil
			}
			runs.Add(1)
			return errors.Join(f.work(txn.Handle(), req), txn.Commit(f.Context()))
		}
		var copies sync.WaitGroup
		for range 3 {
			copies.Go(func() {
				err := deliver()
				for try := 0; try < 20 && (errors.Is(err, store.ErrBusy) || f.txs.Transient(err)); try++ {
					err = deliver()
				}
				assert.NoError(f, err)
			})
		}
		copies.Wait()
		require.EqualValues(f, 1, runs.Load())
		f.requireOnce(req)
	}
}

func lockedKeysFailAlone[T any](f txFixture[T]) {
	// Every other ID is stored already, and every third is left free.
	var locking, batch []store.Write
	for i, id := range sortedIDs(300) {
		var expect store.Revision
		if i%2 == 0 {
			expect = f.put(writeOf(id, 0, "first"))
		}
		if i%3 != 0 {
			locking = append(locking, writeOf(id, expect, "holder"))
		}
		batch = append(batch, writeOf(id, expect, "rival"))
	}
	tx, err := f.db.TxDriver.Begin(f.Context(), longLease)
	require.NoError(f, err)
	defer tx.Rollback(f.Context())
	_, err = tx.Swap(f.Context(), locking)
	require.NoError(f, err)

	outcomes, err := f.driver.Swap(f.Context(), batch)
	require.NoError(f, err)
	require.NoError(f, tx.Commit(f.Context()))
	for i, outcome := range outcomes {
		want := "rival"
		if i%3 != 0 {
			want = "holder"
			require.ErrorIs(f, outcome.Err, store.ErrLocked)
		}
		require.Equal(f, i%3 == 0, outcome.Written)
		require.Equal(f, want, string(f.read(batch[i].ID).Data))
	}
}

func silentHolderIsEnded[T any](f txFixture[T]) {
	for _, others := range [][]store.Request{nil, {freshRequest()}} {
		reqs := append(others, freshRequest())
		for i := range reqs {
			reqs[i].Lease = shortLease
		}
		var frozen *keys.Txn[T]
		f.until("a slow machine begins within so short a lease", func() bool {
			txn, err := keys.TxOf(f.txs).Begin(f.Context(), reqs...)
			frozen = txn
			return err == nil
		})
		defer frozen.Rollback(f.Context())
		req := reqs[0]
		req.Lease = longLease
		in := f.instance()
		f.until("the server ends the transaction", func() bool { return in.claim(req).Status == store.Acquired })

		err := f.work(frozen.Handle(), req)
		require.Error(f, err)
		require.True(f, f.txs.Transient(frozen.Intact(f.Context())), "after %v", err)
		require.Error(f, frozen.Commit(f.Context()))
		require.Zero(f, f.effects(req))
	}
}
