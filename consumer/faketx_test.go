package consumer_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

var errDeadlock = errors.New("deadlock detected")

// A fakeDB has transactions with row locks over the rig's records, so that the
// engine's batching can be tested in virtual time. The drivers' own tests cover
// real databases.
type fakeDB struct {
	records *memory.Driver
	maxOpen int
	begun   atomic.Int32
	// full fails every commit, while reads and uncommitted writes go on working.
	full atomic.Bool
	// onCommit, if set, stands in for a commit, and may perform it.
	onCommit func(commit func()) error

	mu     sync.Mutex
	locks  map[store.ID]*fakeTx
	ledger []string
}

func (r *rig) database() *fakeDB {
	return &fakeDB{records: r.records, maxOpen: 3, locks: map[store.ID]*fakeTx{}}
}

// attach gives the instance transactions, and makes its other swaps respect their locks.
func (db *fakeDB) attach(i *instance) *store.TxStore[*fakeTx] {
	i.link.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
		if db.full.Load() {
			return nil, store.ErrFull
		}
		db.mu.Lock()
		defer db.mu.Unlock()
		if slices.ContainsFunc(writes, func(w store.Write) bool { return db.locks[w.ID] != nil }) {
			return nil, store.ErrLocked
		}
		return next(ctx, writes)
	})
	return store.NewTx(i.store, fakeConn{db, i.link})
}

func (db *fakeDB) rows() []string {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.Clone(db.ledger)
}

type fakeConn struct {
	db   *fakeDB
	link *faulty.Driver
}

func (c fakeConn) MaxOpen() int { return c.db.maxOpen }

func (c fakeConn) Transient(err error) bool {
	return errors.Is(err, errDeadlock) || errors.Is(err, faulty.ErrDown)
}

func (c fakeConn) Join(context.Context, *fakeTx) (store.DriverTx[*fakeTx], error) {
	return nil, errors.ErrUnsupported
}

func (c fakeConn) Begin(_ context.Context, idleLimit time.Duration) (store.DriverTx[*fakeTx], error) {
	if c.link.Down.Load() {
		return nil, faulty.ErrDown
	}
	c.db.begun.Add(1)
	return &fakeTx{fakeConn: c, idleLimit: idleLimit, writes: map[store.ID]store.Write{}}, nil
}

type fakeTx struct {
	fakeConn
	idleLimit time.Duration
	writes    map[store.ID]store.Write
	rows      []string
	spoiled   bool
}

func (tx *fakeTx) insert(row string) { tx.rows = append(tx.rows, row) }

func (tx *fakeTx) Handle() *fakeTx { return tx }

func (tx *fakeTx) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	time.Sleep(time.Millisecond)
	tx.db.mu.Lock()
	defer tx.db.mu.Unlock()
	outcomes := make([]store.Swapped, len(writes))
	for i, w := range writes {
		stored, err := tx.db.records.Read(ctx, []store.ID{w.ID})
		switch owner := tx.db.locks[w.ID]; {
		case err != nil:
			return nil, err
		case owner != nil && owner != tx:
			return nil, store.ErrLocked
		case owner == nil && stored[0].Revision != w.Expect:
			outcomes[i].Entry = stored[0]
		default:
			w.Expect = stored[0].Revision
			tx.writes[w.ID], tx.db.locks[w.ID] = w, tx
			outcomes[i] = store.Swapped{Written: true, Entry: store.Entry{Revision: w.Token}}
		}
	}
	return outcomes, nil
}

func (tx *fakeTx) Intact(context.Context) error {
	if tx.spoiled {
		return store.ErrTxSpoiled
	}
	return nil
}

func (tx *fakeTx) Commit(ctx context.Context) (err error) {
	defer tx.Rollback(ctx)
	commit := func() {
		tx.db.mu.Lock()
		defer tx.db.mu.Unlock()
		for _, w := range tx.writes {
			_, _ = tx.db.records.Swap(ctx, []store.Write{w}) // The row is locked, so it lands.
		}
		tx.db.ledger = append(tx.db.ledger, tx.rows...)
	}
	if tx.db.full.Load() {
		return faulty.ErrDown
	}
	if tx.db.onCommit != nil {
		return tx.db.onCommit(commit)
	}
	commit()
	return nil
}

func (tx *fakeTx) Rollback(context.Context) {
	tx.db.mu.Lock()
	defer tx.db.mu.Unlock()
	for id := range tx.writes {
		delete(tx.db.locks, id)
	}
	clear(tx.writes)
}
