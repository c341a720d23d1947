package kafka

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
	"github.com/semel-go/semel/consumer"
)

func TestLedgerHoldsOnlyTheUnfinishedAndNeverPassesOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	l, next := newLedger(wire.Position{}), int64(0)
	var open []*receipt
	for range 5000 {
		switch step := random.IntN(5); {
		case step < 2:
			next += 1 + random.Int64N(3)
			open = append(open, l.open(next-1))
		case step == 2:
			next += random.Int64N(1000)
			l.moveTo(next, 0)
		case len(open) > 0:
			i := random.IntN(len(open))
			open[i].Ack()
			open = slices.Delete(open, i, i+1)
		}
		want, held := next, 0
		if len(open) > 0 {
			want = open[0].offset
		}
		for r := l.pending.after; r != &l.pending; r = r.after {
			held++
		}
		require.Equal(t, want, l.watermark().Offset)
		require.Len(t, open, held)
	}
}

func TestLedgerForgetsOnlyTheOffsetsThatWereCut(t *testing.T) {
	l := newLedger(wire.Position{Offset: 100})
	kept, cut := l.open(100), l.open(105)
	l.moveTo(103, 1)
	l.open(107)
	assert.Equal(t, wire.Position{Offset: 100, Epoch: 1}, l.watermark())
	kept.Ack()
	assert.EqualValues(t, 107, l.watermark().Offset)

	l.moveTo(0, 0)
	l.open(0)
	cut.Ack()
	assert.Zero(t, l.watermark())
}

func TestConfigIsReadAsPeopleWriteIt(t *testing.T) {
	source := NewSource(Config{
		Brokers: []string{" a:1, b ,", "kafka://c:3/", "PLAINTEXT://[::1]:4\r\n", "[::1]"},
		Topics:  []string{"pay, refunds", "pay", ""},
	})
	require.NoError(t, source.err)
	assert.Equal(t, []string{"a:1", "b:9092", "c:3", "[::1]:4", "[::1]:9092"}, source.options.Seeds)
	assert.Equal(t, []string{"pay", "refunds"}, source.topics)
}

func TestBadConfigNamesTheCureAndNoPassword(t *testing.T) {
	for _, test := range []struct{ brokers, topics, want string }{
		{" ", "t", "Config.Brokers is empty"},
		{"a:1", " ", "Config.Topics is empty"},
		{"a:1", "pay.*", "is not a pattern"},
		{"a:port", "t", "want host:port"},
		{"nats://a:1", "t", "want host:port"},
		{"a:1/pay", "t", "want host:port"},
		{"SSL://a:1", "t", "needs Config.TLS"},
		{"SASL_PLAINTEXT://a:1", "t", "needs Config.SASL"},
		{"kafka://user:hunter2,x@a:1", "t", "credentials go in Config.SASL"},
	} {
		_, err := NewSource(Config{Brokers: []string{test.brokers}, Topics: []string{test.topics}}).Open(t.Context(), consumer.Subscription{Name: "n"})
		require.ErrorContains(t, err, test.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
