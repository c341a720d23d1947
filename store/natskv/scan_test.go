package natskv

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

func TestListingGoesOnAfterPartOfAPageIsLost(t *testing.T) {
	t.Parallel()
	d, writes := newDriver(t, testenv.NATS(t), Options{}), newWrites(listStep+50, 1)
	_, err := d.Swap(t.Context(), writes)
	require.NoError(t, err)
	stream, err := d.stream(t.Context())
	require.NoError(t, err)

	var listed []store.ID
	for entry, err := range d.Scan(t.Context(), nil) {
		require.NoError(t, err)
		if listed = append(listed, entry.ID); len(listed) > 1 {
			continue
		}
		// Messages that another reader takes are as lost as those that come too late.
		for name := range stream.ConsumerNames(t.Context()).Name() {
			listing, err := stream.Consumer(t.Context(), name)
			require.NoError(t, err)
			_, err = listing.Next()
			require.NoError(t, err)
		}
	}
	require.Len(t, listed, len(writes))
	for i, id := range listed {
		require.Equal(t, writes[i].ID, id)
	}
}
