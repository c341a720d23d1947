package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

func TestAHandlerThatOutlastsItsLeaseKeepsItsKeyThroughPurgesAndCopies(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		const lease = 2 * time.Second
		cfg := consumer.Config{Lease: lease, Timeout: time.Hour}
		var first, second calls
		r.broker.Publish(msg("k", ""))
		r.lease(cfg, func(ctx context.Context, m *consumer.Message) error {
			first.add(m.Key)
			time.Sleep(5 * lease)
			return ctx.Err()
		})
		rival := r.lease(cfg, second.handle)

		for range 19 {
			time.Sleep(lease / 4)
			r.broker.Publish(msg("k", ""))
			purged, err := rival.store.Purge(t.Context())
			assert.NoError(t, err)
			assert.Zero(t, purged)
			assert.Equal(t, store.StateClaimed, r.record("k").State)
		}
		r.settle()
		assert.Equal(t, []string{"k"}, first.list())
		assert.Empty(t, second.list())
	})
}
