package storetest

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

// A TxSubject is a driver with transactions, and the means to do as a handler would in its SQL database.
type TxSubject[T any] struct {
	Driver   store.Driver
	TxDriver store.TxDriver[T]

	// Begin starts a transaction as the program itself would. Commit and Rollback call its methods.
	Begin            func(ctx context.Context) (T, error)
	Commit, Rollback func(ctx context.Context, tx T) error
	// Exec runs statements that have no parameters.
	Exec func(ctx context.Context, tx T, statements string) error
	// LeaveRowsOpen starts a query and doesn't close its rows.
	LeaveRowsOpen func(ctx context.Context, tx T, query string) error
	// Count returns the one number that query selects, outside any transaction.
	Count func(ctx context.Context, query string) (int, error)

	// Embedded is for a database that has no server and one writer at a time, and where a failed
	// statement leaves its transaction fit to go on.
	Embedded bool
}

// RunTx tests a driver's transactions. The cases run in turn on the same connections, so each
// also shows that those before it left them clean. RunTx closes the driver.
func RunTx[T any](t *testing.T, subject TxSubject[T]) {
	t.Helper()
	s := store.New(subject.Driver, store.Options{Lease: longLease, PurgeEvery: -1, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	shared := txFixture[T]{
		fixture: fixture{t, subject.Driver}, db: subject,
		txs: store.NewTx(s, subject.TxDriver), ledger: "ledger_" + strings.ToLower(store.NewKey()),
	}
	setup := shared.own()
	require.NoError(t, subject.Exec(t.Context(), setup, "create table "+shared.ledger+" (ref text not null)"))
	require.NoError(t, subject.Commit(t.Context(), setup))

	for _, cases := range [][]txCase[T]{commitCases[T](), spoilCases[T](), rivalCases[T](), joinCases[T](), sideBySideCases(shared)} {
		for _, c := range cases {
			if c.needsServer && subject.Embedded {
				continue
			}
			t.Run(c.name, func(t *testing.T) {
				f := shared
				f.T = t
				c.run(f)
			})
		}
	}
}

type txCase[T any] struct {
	name        string
	run         func(txFixture[T])
	needsServer bool
}

// A txFixture has a ledger, where the work for a request is a row with its key.
type txFixture[T any] struct {
	fixture
	db     TxSubject[T]
	txs    *store.TxStore[T]
	ledger string
}

func (f txFixture[T]) begin(reqs ...store.Request) *keys.Txn[T] {
	f.Helper()
	txn, err := keys.TxOf(f.txs).Begin(f.Context(), reqs...)
	require.NoError(f, err)
	f.Cleanup(func() { txn.Rollback(f.Context()) })
	return txn
}

// own begins a transaction of the caller's own.
func (f txFixture[T]) own() T {
	f.Helper()
	tx, err := f.db.Begin(f.Context())
	require.NoError(f, err)
	f.Cleanup(func() { _ = f.db.Rollback(context.Background(), tx) }) // It has usually ended.
	return tx
}

func (f txFixture[T]) work(tx T, req store.Request) error {
	return f.db.Exec(f.Context(), tx, fmt.Sprintf("insert into %s values ('%s')", f.ledger, req.Key))
}

// worked returns an open transaction that holds the key and its work.
func (f txFixture[T]) worked(req store.Request) *keys.Txn[T] {
	f.Helper()
	txn := f.begin(req)
	require.Equal(f, store.Acquired, txn.Answers[0].Status)
	require.NoError(f, f.work(txn.Handle(), req))
	return txn
}

func (f txFixture[T]) effects(req store.Request) int {
	f.Helper()
	count, err := f.db.Count(f.Context(), fmt.Sprintf("select count(*) from %s where ref = '%s'", f.ledger, req.Key))
	require.NoError(f, err)
	return count
}

func (f txFixture[T]) requireOnce(req store.Request) {
	f.Helper()
	require.Equal(f, store.StateDone, f.instance().find(req).State)
	require.Equal(f, 1, f.effects(req))
}

// requireUndone also shows that nothing holds the key any longer.
func (f txFixture[T]) requireUndone(req store.Request) {
	f.Helper()
	require.False(f, f.read(idOf(req)).Found, "the key was committed")
	require.Zero(f, f.effects(req), "the work was committed")
	in := f.instance()
	f.until("the key is free", func() bool { return in.claim(req).Status == store.Acquired })
}

func commitCases[T any]() []txCase[T] {
	return []txCase[T]{
		{name: "the key and the work commit together", run: keyAndWorkCommitTogether[T]},
		{name: "a rollback takes back both", run: rollbackTakesBackBoth[T]},
		{name: "each key of a batch has its own answer", run: batchAnswersAreSeparate[T]},
		{name: "a transaction outlives the context that began it", run: transactionOutlivesItsContext[T]},
		{name: "savepoints work", run: savepointsWork[T]},
		{name: "a handle is dead once its transaction is over", run: handleDiesWithTransaction[T]},
		{name: "a handler's own errors are not transient", run: ownErrorsAreNotTransient[T]},
		{name: "verifying leaves nothing behind", run: txVerifyLeavesNothing[T]},
	}
}

func keyAndWorkCommitTogether[T any](f txFixture[T]) {
	req := freshRequest()
	txn := f.worked(req)
	require.NoError(f, txn.SetResult(f.Context(), 0, []byte("receipt")))
	require.NoError(f, txn.Intact(f.Context()))
	require.False(f, f.read(idOf(req)).Found, "a read saw an open transaction's write")
	require.Zero(f, f.effects(req))

	require.NoError(f, txn.Commit(f.Context()))
	txn.Rollback(f.Context())
	f.requireOnce(req)
	f.instance().requireDone(req, "receipt")
	again := f.begin(req).Answers[0]
	require.Equal(f, store.Done, again.Status)
	require.Equal(f, "receipt", string(again.Result))
}

func rollbackTakesBackBoth[T any](f txFixture[T]) {
	req := freshRequest()
	txn := f.worked(req)
	txn.Rollback(f.Context())
	require.Error(f, txn.Commit(f.Context()))
	f.requireUndone(req)
}

func batchAnswersAreSeparate[T any](f txFixture[T]) {
	in := f.instance()
	var reqs []store.Request
	var want []store.Status
	for range 20 {
		fresh, done, held, released := freshRequest(), freshRequest(), freshRequest(), freshRequest()
		fresh.Retention = store.Forever
		in.commit(in.acquire(done), "")
		in.acquire(held)
		in.release(in.acquire(released), "declined")
		reqs = append(reqs, fresh, done, held, released)
		want = append(want, store.Acquired, store.Done, store.Busy, store.Acquired)
	}
	txn := f.begin(reqs...)
	require.NoError(f, txn.Commit(f.Context()))
	for i, req := range reqs {
		require.Equal(f, want[i], txn.Answers[i].Status)
		require.Equal(f, want[i] != store.Busy, in.find(req).State == store.StateDone)
	}
}

func transactionOutlivesItsContext[T any](f txFixture[T]) {
	req := freshRequest()
	ctx, cancel := context.WithCancel(f.Context())
	txn, err := keys.TxOf(f.txs).Begin(ctx, req)
	cancel()
	require.NoError(f, err)
	defer txn.Rollback(ctx)
	require.NoError(f, f.work(txn.Handle(), req))
	require.NoError(f, txn.Commit(ctx))
	f.requireOnce(req)

	_, err = keys.TxOf(f.txs).Begin(ctx, freshRequest())
	require.ErrorIs(f, err, context.Canceled)
}

func savepointsWork[T any](f txFixture[T]) {
	req := freshRequest()
	txn := f.worked(req)
	require.NoError(f, f.db.Exec(f.Context(), txn.Handle(), "savepoint attempt"))
	require.NoError(f, f.work(txn.Handle(), req))
	require.Error(f, f.db.Exec(f.Context(), txn.Handle(), "insert into "+f.ledger+" values (null)"))
	require.NoError(f, f.db.Exec(f.Context(), txn.Handle(), "rollback to attempt"))
	require.NoError(f, txn.Intact(f.Context()))
	require.NoError(f, txn.Commit(f.Context()))
	f.requireOnce(req)
}

func handleDiesWithTransaction[T any](f txFixture[T]) {
	req := freshRequest()
	txn := f.worked(req)
	require.NoError(f, txn.Commit(f.Context()))
	next := f.begin(freshRequest())
	require.Error(f, f.work(txn.Handle(), req))
	require.NoError(f, next.Commit(f.Context()))
	f.requireOnce(req)
}

func ownErrorsAreNotTransient[T any](f txFixture[T]) {
	violation := f.db.Exec(f.Context(), f.begin(freshRequest()).Handle(), "insert into "+f.ledger+" values (null)")
	require.Error(f, violation)
	for _, err := range []error{violation, context.Canceled, context.DeadlineExceeded, io.EOF, io.ErrUnexpectedEOF, store.ErrTxSpoiled} {
		assert.False(f, f.txs.Transient(err), "%v", err)
	}
}

func txVerifyLeavesNothing[T any](f txFixture[T]) {
	count := func() (n int) {
		for _, err := range f.driver.Scan(f.Context(), nil) {
			require.NoError(f, err)
			n++
		}
		return n
	}
	before := count()
	require.NoError(f, f.txs.Verify(f.Context()))
	require.Equal(f, before, count())
}
