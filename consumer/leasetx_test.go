package consumer_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// charge starts a LeaseTx instance whose record inserts the call's result, and then calls fail.
func (r *rig) charge(db *fakeDB, charges *calls, fail func(i *instance, m *consumer.Message) error) {
	i := r.instance()
	i.run(consumer.Config{}, consumer.LeaseTx(db.attach(i),
		func(_ context.Context, m *consumer.Message) (string, error) {
			return fmt.Sprint(m.Key, " charge ", charges.add(m.Key)), nil
		},
		func(_ context.Context, tx *fakeTx, m *consumer.Message, receipt string) error {
			tx.insert(receipt)
			return fail(i, m)
		}))
}

func TestAFailedRecordIsTriedAgainWithoutTheCall(t *testing.T) {
	for name, fail := range map[string]func(*instance) error{
		"error":    func(*instance) error { return errPassing },
		"panic":    func(*instance) error { panic("bug") },
		"deadlock": func(*instance) error { return errDeadlock },
		"slow":     func(*instance) error { time.Sleep(50 * time.Second); return errPassing },
		"an outage longer than the lease": func(i *instance) error {
			i.link.Down.Store(true)
			time.AfterFunc(10*time.Minute, func() { i.link.Down.Store(false) })
			return faulty.ErrDown
		},
	} {
		bubble(t, func(t *testing.T, r *rig) {
			var charges, records calls
			db := r.database()
			r.broker.Publish(msg("k", "x"), msg("k", "x"))
			r.charge(db, &charges, func(i *instance, m *consumer.Message) error {
				if records.add(m.Key) <= 3 {
					return fail(i)
				}
				return nil
			})
			r.settle()
			assert.Equal(t, []string{"k"}, charges.list(), name)
			assert.Equal(t, []string{"k charge 1"}, db.rows(), name)
			assert.Equal(t, store.StateDone, r.record("k").State, name)
		})
	}
}

func TestARecordWhoseCommitReplyIsLostIsWrittenOnce(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var charges calls
		db := r.database()
		db.onCommit = func(commit func()) error { commit(); return faulty.ErrDown }
		r.broker.Publish(msg("k", ""))
		r.charge(db, &charges, func(*instance, *consumer.Message) error { return nil })
		r.settle()
		assert.Equal(t, []string{"k charge 1"}, db.rows())
		assert.Len(t, charges.list(), 1)
	})
}

func TestARecordThatNeverSucceedsIsALetterAfterOneCall(t *testing.T) {
	for attempts, failure := range map[int]error{10: errPassing, 1: retry.Permanent(errPassing)} {
		bubble(t, func(t *testing.T, r *rig) {
			var charges, records calls
			db := r.database()
			r.broker.Publish(msg("k", ""))
			r.charge(db, &charges, func(_ *instance, m *consumer.Message) error {
				assert.Equal(t, records.add(m.Key), m.Attempt)
				return failure
			})
			r.settle()
			assert.Len(t, charges.list(), 1)
			assert.Len(t, records.list(), attempts)
			assert.Empty(t, db.rows())
			require.Len(t, r.broker.Letters(), 1)
			assert.Equal(t, attempts, r.broker.Letters()[0].Attempts)
		})
	}
}

func TestARecordThatAlwaysLosesItsConnectionDoesNotRepeatTheCall(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var charges calls
		r.broker.Publish(msg("k", ""))
		r.charge(r.database(), &charges, func(*instance, *consumer.Message) error { return faulty.ErrDown })
		r.settle()
		assert.Len(t, charges.list(), 1)
		assert.Len(t, r.broker.Letters(), 1)
	})
}

func TestRecordsThatAllFailWaitWithoutRepeatingTheirCalls(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var charges calls
		db, mended := r.database(), time.Now().Add(20*time.Minute)
		r.publishLanes(5, 5)
		r.charge(db, &charges, func(*instance, *consumer.Message) error {
			if time.Now().Before(mended) {
				return errPassing
			}
			return nil
		})
		r.settle()
		assert.Len(t, charges.list(), 5)
		assert.Len(t, db.rows(), 5)
	})
}
