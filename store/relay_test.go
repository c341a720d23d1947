package store_test

import (
	"context"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

// A relayDriver has one transaction open at a time, and logs what is done with each.
type relayDriver struct {
	store.TxDriver[int]
	log []string
	// A relay takes 100 ms and this much more, and then has the outcome below.
	delay     time.Duration
	begins    bool
	commitErr error
}

type relayTx struct {
	store.DriverTx[int]
	*relayDriver
}

func (*relayDriver) MaxOpen() int { return 1 }

func (*relayDriver) Relays() bool { return true }

func (d *relayDriver) Begin(context.Context, time.Duration) (store.DriverTx[int], error) {
	d.log = append(d.log, "begin")
	return relayTx{relayDriver: d}, nil
}

func (relayTx) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	return memory.NewDriver().Swap(ctx, writes)
}

func (tx relayTx) Rollback(context.Context) { tx.log = append(tx.log, "rollback") }

func (tx relayTx) Commit(context.Context) error {
	tx.log = append(tx.log, "commit")
	return tx.commitErr
}

func (tx relayTx) CommitAndBegin(context.Context, time.Duration, store.Write) (store.DriverTx[int], error) {
	time.Sleep(100*time.Millisecond + tx.delay)
	tx.log = append(tx.log, "relay")
	if tx.begins {
		return tx, tx.commitErr
	}
	return nil, tx.commitErr
}

func TestACommitServesTheNextInLineAndNoTurnIsLost(t *testing.T) {
	one, two := []store.Request{request("a")}, []store.Request{request("a"), request("b")}
	for name, c := range map[string]struct {
		driver   relayDriver
		waiting  []store.Request
		patience time.Duration
		want     []string
	}{
		"begun by the commit":   {relayDriver{begins: true}, one, time.Hour, []string{"relay", "rollback"}},
		"not begun":             {relayDriver{}, one, time.Hour, []string{"relay", "begin", "rollback"}},
		"after a failed commit": {relayDriver{commitErr: io.EOF}, one, time.Hour, []string{"relay", "begin", "rollback"}},
		"several keys":          {relayDriver{begins: true}, two, time.Hour, []string{"commit", "begin", "rollback"}},
		"behind a slow commit":  {relayDriver{begins: true, delay: time.Minute}, one, time.Hour, []string{"relay", "rollback", "begin", "rollback"}},
		"gone once begun":       {relayDriver{begins: true}, one, time.Millisecond, []string{"relay", "rollback"}},
		"gone and not begun":    {relayDriver{}, one, time.Millisecond, []string{"relay"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := &c.driver
				s := store.NewTx(newRig(t, memory.NewDriver()).Store, d)
				first, err := s.Begin(t.Context(), request("first"))
				require.NoError(t, err)
				d.log = nil
				go func() {
					ctx, cancel := context.WithTimeout(t.Context(), c.patience)
					defer cancel()
					next, err := s.Begin(ctx, c.waiting...)
					if c.patience < time.Second {
						assert.ErrorIs(t, err, context.DeadlineExceeded)
					} else if assert.NoError(t, err) {
						assert.Equal(t, store.Acquired, next.Answers[0].Status)
						next.Rollback(ctx)
					}
				}()
				synctest.Wait()
				assert.ErrorIs(t, first.Commit(t.Context()), d.commitErr)
				synctest.Wait()
				assert.Equal(t, c.want, d.log)

				_, err = s.Begin(t.Context(), request("last"))
				require.NoError(t, err)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				_, err = s.Begin(ctx, request("one too many"))
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			})
		})
	}
}

func TestCallsWithOneKeyDoNotOvertakeOneWithSeveral(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := store.NewTx(newRig(t, memory.NewDriver()).Store, &relayDriver{begins: true})
		first, err := s.Begin(t.Context(), request("first"))
		require.NoError(t, err)
		var sizes []int
		var line sync.WaitGroup
		for _, reqs := range [][]store.Request{{request("a"), request("b")}, {request("c")}} {
			line.Go(func() {
				if txn, err := s.Begin(t.Context(), reqs...); assert.NoError(t, err) {
					sizes = append(sizes, len(txn.Answers))
					assert.NoError(t, txn.Commit(t.Context()))
				}
			})
			synctest.Wait()
		}
		require.NoError(t, first.Commit(t.Context()))
		line.Wait()
		assert.Equal(t, []int{2, 1}, sizes)
	})
}
