package offsets

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
)

func TestTrackerHoldsOnlyTheUnfinishedAndNeverPassesOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	tracker, next := NewTracker(0), int64(0)
	var open []consumer.Receipt
	for range 5000 {
		switch step := random.IntN(5); {
		case step < 2:
			next += 1 + random.Int64N(3)
			open = append(open, tracker.Track(next-1))
		case step == 2:
			next += random.Int64N(1000)
			tracker.MoveTo(next)
		case len(open) > 0:
			i := random.IntN(len(open))
			open[i].Ack()
			open = slices.Delete(open, i, i+1)
		}
		want := next
		if len(open) > 0 {
			want = open[0].(*receipt).offset
		}
		require.Equal(t, want, tracker.Watermark())
		require.Equal(t, next, tracker.Next())
		held := 0
		for r := tracker.unfinished.after; r != &tracker.unfinished; r = r.after {
			held++
		}
		require.Len(t, open, held)
	}
}

func TestTrackerForgetsOnlyTheOffsetsThatWereCut(t *testing.T) {
	tracker := NewTracker(100)
	kept, cut := tracker.Track(100), tracker.Track(105)
	tracker.MoveTo(103)
	tracker.Track(107)
	assert.EqualValues(t, 100, tracker.Watermark())
	kept.Ack()
	assert.EqualValues(t, 107, tracker.Watermark())

	tracker.MoveTo(0)
	tracker.Track(0)
	cut.Ack()
	assert.Zero(t, tracker.Watermark())
}

func TestOnlyTheLatestDeliveryOfAnOffsetFinishesIt(t *testing.T) {
	tracker := NewTracker(7)
	first, again := tracker.Track(7), tracker.Track(7)
	first.Ack()
	assert.EqualValues(t, 7, tracker.Watermark())
	again.Ack()
	assert.EqualValues(t, 8, tracker.Watermark())
}
