package storetest

import (
	"context"

	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

// A mistake is what a handler does to its transaction before it returns nil.
type mistake[T any] struct {
	name        string
	do          func(f txFixture[T], tx T)
	needsServer bool
}

func mistakes[T any]() []mistake[T] {
	// The handler ignores every error.
	runs := func(statements ...string) func(txFixture[T], T) {
		return func(f txFixture[T], tx T) {
			for _, statement := range statements {
				_ = f.db.Exec(f.Context(), tx, statement)
			}
		}
	}
	return []mistake[T]{
		{name: "calls Commit", do: func(f txFixture[T], tx T) { require.Error(f, f.db.Commit(f.Context(), tx)) }},
		{name: "calls Rollback", do: func(f txFixture[T], tx T) { _ = f.db.Rollback(f.Context(), tx) }},
		{name: "runs COMMIT", do: runs("COMMIT")},
		{name: "runs END after a comment", do: runs("-- done\n/* really */ end")},
		{name: "runs COMMIT after a query", do: runs("select 1; commit")},
		{name: "runs ROLLBACK", do: runs("ROLLBACK")},
		{name: "runs ROLLBACK; BEGIN", do: runs("ROLLBACK; BEGIN")},
		{name: "runs COMMIT and then BEGIN", do: runs("COMMIT", "BEGIN")},
		{name: "runs COMMIT AND CHAIN", do: runs("COMMIT AND CHAIN"), needsServer: true},
		{name: "runs ROLLBACK AND CHAIN", do: runs("ROLLBACK AND CHAIN"), needsServer: true},
		{name: "swallows an error", do: runs("select 1/0"), needsServer: true},
		{name: "swallows an error and starts over", do: runs("select 1/0", "ROLLBACK; BEGIN"), needsServer: true},
		{name: "leaves rows open", do: func(f txFixture[T], tx T) {
			if err := f.db.LeaveRowsOpen(f.Context(), tx, "select ref from "+f.ledger); err != nil {
				f.requireSpoiled(err) // Side by side, the query itself is refused.
			}
		}},
	}
}

func spoilCases[T any]() []txCase[T] {
	var cases []txCase[T]
	for _, m := range mistakes[T]() {
		cases = append(cases, txCase[T]{name: "a handler that " + m.name + " has failed", needsServer: m.needsServer, run: func(f txFixture[T]) {
			req := freshRequest()
			txn := f.worked(req)
			m.do(f, txn.Handle())
			f.requireSpoiled(txn.Intact(f.Context()))
			f.requireSpoiled(txn.Commit(f.Context()))
			f.requireUndone(req)

			// Commit finds it out by itself too.
			req = freshRequest()
			txn = f.worked(req)
			m.do(f, txn.Handle())
			f.requireSpoiled(txn.Commit(f.Context()))
			f.requireUndone(req)
		}})
	}
	return cases
}

func (f txFixture[T]) requireSpoiled(err error) {
	f.Helper()
	require.ErrorIs(f, err, store.ErrTxSpoiled)
	require.False(f, f.txs.Transient(err))
}

func joinCases[T any]() []txCase[T] {
	return []txCase[T]{
		{name: "a joined key is done only if the caller commits", run: joinedKeyFollowsCaller[T]},
		{name: "a failed join leaves the caller's other work", run: failedJoinSparesCaller[T]},
		{name: "joins nest", run: joinsNest[T]},
		{name: "joined work can't commit the caller's transaction", run: joinedWorkCannotCommit[T]},
		{name: "a transaction that is over can't be joined", run: endedTransactionIsNotJoined[T]},
	}
}

func (f txFixture[T]) joined(tx T, req store.Request) *keys.Txn[T] {
	f.Helper()
	txn, err := keys.TxOf(f.txs).Join(f.Context(), tx, req)
	require.NoError(f, err)
	require.Equal(f, store.Acquired, txn.Answers[0].Status)
	require.NoError(f, f.work(txn.Handle(), req))
	return txn
}

func joinedKeyFollowsCaller[T any](f txFixture[T]) {
	finishWith := func(end func(context.Context, T) error) store.Request {
		req, tx := freshRequest(), f.own()
		txn := f.joined(tx, req)
		require.NoError(f, txn.SetResult(f.Context(), 0, []byte("receipt")))
		require.NoError(f, txn.Commit(f.Context()))
		require.False(f, f.read(idOf(req)).Found)

		again, err := keys.TxOf(f.txs).Join(f.Context(), tx, req)
		require.NoError(f, err)
		require.Equal(f, "receipt", string(again.Answers[0].Result))
		again.Rollback(f.Context())
		require.NoError(f, end(f.Context(), tx))
		return req
	}
	f.requireOnce(finishWith(f.db.Commit))
	f.requireUndone(finishWith(f.db.Rollback))
}

func failedJoinSparesCaller[T any](f txFixture[T]) {
	kept, failed, tx := freshRequest(), freshRequest(), f.own()
	require.NoError(f, f.joined(tx, kept).Commit(f.Context()))
	txn := f.joined(tx, failed)
	require.Error(f, f.db.Exec(f.Context(), txn.Handle(), "insert into "+f.ledger+" values (null)"))
	txn.Rollback(f.Context())
	require.NoError(f, f.db.Commit(f.Context(), tx))
	f.requireOnce(kept)
	f.requireUndone(failed)
}

func joinsNest[T any](f txFixture[T]) {
	outer, middle, inner := freshRequest(), freshRequest(), freshRequest()
	txn := f.worked(outer)
	joined := f.joined(txn.Handle(), middle)
	f.joined(joined.Handle(), inner).Rollback(f.Context())
	require.NoError(f, joined.Commit(f.Context()))
	require.NoError(f, txn.Commit(f.Context()))
	f.requireOnce(outer)
	f.requireOnce(middle)
	f.requireUndone(inner)
}

func joinedWorkCannotCommit[T any](f txFixture[T]) {
	req, tx := freshRequest(), f.own()
	txn := f.joined(tx, req)
	require.Error(f, f.db.Exec(f.Context(), txn.Handle(), "commit"))
	f.requireSpoiled(txn.Commit(f.Context()))
	_ = f.db.Rollback(f.Context(), tx) // Some clients object that it has ended.
	f.requireUndone(req)
}

func endedTransactionIsNotJoined[T any](f txFixture[T]) {
	req, tx := freshRequest(), f.own()
	require.NoError(f, f.db.Commit(f.Context(), tx))
	_, err := keys.TxOf(f.txs).Join(f.Context(), tx, req)
	require.Error(f, err)
	f.requireUndone(req)
}
