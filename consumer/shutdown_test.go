package consumer_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

func TestShutdownFinishesWhatRunsAndGivesBackTheRest(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ran calls
		i := r.lease(consumer.Config{Concurrency: 1}, func(ctx context.Context, m *consumer.Message) error {
			time.Sleep(20 * time.Second)
			ran.add(m.Key)
			return ctx.Err()
		})
		r.broker.Publish(msg("running", "x"))
		synctest.Wait()
		r.broker.Publish(msg("claimed", "y"), msg("behind", "x"))
		synctest.Wait()
		require.Equal(t, store.StateClaimed, r.record("claimed").State)
		require.NoError(t, i.stop())

		assert.Equal(t, []string{"running"}, ran.list())
		assert.Equal(t, 2, r.broker.Pending())
		assert.Equal(t, store.StateReleased, r.record("claimed").State)
		assert.Equal(t, store.StateMissing, r.record("behind").State)
		assert.NotContains(t, r.log.String(), "WARN")
	})
}

func TestTheShutdownDeadlineIsNotAFailure(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.broker.Publish(msg("k", ""))
		i := r.lease(oneAttempt, func(ctx context.Context, _ *consumer.Message) error {
			<-ctx.Done()
			return ctx.Err()
		})
		start := time.Now()
		require.NoError(t, i.stop())
		assert.Equal(t, 25*time.Second, time.Since(start))
		assert.Empty(t, r.broker.Letters())
		assert.Equal(t, 1, r.broker.Pending())
		assert.Equal(t, store.StateReleased, r.record("k").State)
	})
}

func TestShutdownNeverReleasesTheClaimOfARunningHandler(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		finish := make(chan struct{})
		r.broker.Publish(msg("k", ""))
		i := r.lease(consumer.Config{}, func(context.Context, *consumer.Message) error {
			<-finish
			return nil
		})
		require.NoError(t, i.stop())
		time.Sleep(5 * store.DefaultLease)
		assert.Positive(t, r.record("k").LeaseLeft)

		close(finish)
		synctest.Wait()
		assert.Equal(t, store.StateDone, r.record("k").State)
	})
}

func TestShutdownDuringAnOutageIsBounded(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		i := r.instance()
		i.run(consumer.Config{}, consumer.Lease(i.store, func(context.Context, *consumer.Message) error {
			i.link.Down.Store(true)
			return nil
		}))
		r.broker.Publish(msg("k", ""))
		synctest.Wait()
		start := time.Now()
		require.NoError(t, i.stop())
		assert.LessOrEqual(t, time.Since(start), 31*time.Second)
		assert.Equal(t, 1, r.broker.Pending())
	})
}

func TestAHandlerThatEndsItsGoroutineEndsRun(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.broker.Publish(msg("k", ""))
		i := r.lease(consumer.Config{}, func(context.Context, *consumer.Message) error {
			runtime.Goexit()
			return nil
		})
		<-i.ended
		assert.ErrorContains(t, i.stop(), "Goexit")
		assert.Equal(t, 1, r.broker.Pending())
	})
}
