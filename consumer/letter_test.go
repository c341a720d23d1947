package consumer

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// Stored letters and records hold these values, so no release may change them.
func TestLetterIDsAndDeliveriesKeepTheirValues(t *testing.T) {
	m := &Message{Replays: 1, Position: Position{Stream: "payments", Partition: 3, Offset: 42, Time: time.Unix(1_800_000_000, 5)}}
	assert.Equal(t, "b2414a416277d29d9321", letterID(m))
	assert.Equal(t, uint64(0xe16486808c91b27a), deliveryOf(m))
}
