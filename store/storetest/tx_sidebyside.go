package storetest

import (
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

// sideBySideCases are for a driver whose transactions are a [store.PipelinedTx].
func sideBySideCases[T any](f txFixture[T]) []txCase[T] {
	txn := f.begin(freshRequest())
	defer txn.Rollback(f.Context())
	if txn.Pipeline() == nil {
		return nil
	}
	cases := []txCase[T]{
		{name: "work side by side commits as it would in turn", run: sideBySideWorkCommits[T]},
		{name: "work with a second statement is not pipelinable", run: secondStatementIsNotPipelinable[T]},
	}
	second := mistake[T]{name: "makes a second statement", do: func(f txFixture[T], tx T) {
		_, _ = f.work(tx, freshRequest()), f.work(tx, freshRequest())
	}}
	for _, m := range append(mistakes[T](), second) {
		cases = append(cases, txCase[T]{name: "a handler side by side that " + m.name + " commits nothing", run: func(f txFixture[T]) {
			txn, reqs := f.sideBySide(func(tx T) { m.do(f, tx) })
			f.requireSpoiled(txn.Intact(f.Context()))
			f.requireSpoiled(txn.Commit(f.Context()))
			for _, req := range reqs {
				f.requireUndone(req)
			}
		}})
	}
	return cases
}

// sideBySide does the work of several requests at once, and other beside them.
func (f txFixture[T]) sideBySide(other func(T)) (*keys.Txn[T], []store.Request) {
	reqs := []store.Request{freshRequest(), freshRequest(), freshRequest(), freshRequest()}
	txn := f.begin(reqs...)
	txn.Share()
	var running sync.WaitGroup
	for _, req := range reqs {
		tx, done := txn.Pipeline().Pipelined()
		running.Go(func() {
			defer done()
			if err := f.work(tx, req); err != nil {
				assert.ErrorIs(f, err, store.ErrTxSpoiled, "it was given another's error")
			}
		})
	}
	tx, done := txn.Pipeline().Pipelined()
	other(tx)
	done()
	running.Wait()
	return txn, reqs
}

func sideBySideWorkCommits[T any](f txFixture[T]) {
	var idle T
	txn, reqs := f.sideBySide(func(tx T) { idle = tx })
	require.NoError(f, txn.Intact(f.Context()))
	require.NoError(f, txn.Commit(f.Context()))
	require.Error(f, f.work(idle, reqs[0]), "a handle outlived its transaction")
	for _, req := range reqs {
		f.requireOnce(req)
	}
}

func secondStatementIsNotPipelinable[T any](f txFixture[T]) {
	req := freshRequest()
	txn := f.worked(req)
	require.True(f, txn.Pipeline().Pipelinable())
	for range 2 {
		require.NoError(f, f.work(txn.Handle(), req))
	}
	require.False(f, txn.Pipeline().Pipelinable())
}
