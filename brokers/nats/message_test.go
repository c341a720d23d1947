package nats

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
)

func FuzzDeliveryIsReadAsTheClientReadsIt(f *testing.F) {
	f.Add("$JS.ACK.S.c.2.42.7.1700000000000000001.9")
	f.Add("$JS.ACK._.hash.S.c.2.42.7.1700000000000000001.9")
	f.Add("$JS.ACK.hub.hash.S.c.2.42.7.1700000000000000001.9.more")
	f.Add("$JS.ACK.S.c.2.42.7.1.9.extra")
	f.Add("")
	f.Fuzz(func(t *testing.T, reply string) {
		got, ok := parseDelivery(reply)
		want, err := (&nats.Msg{Reply: reply, Sub: new(nats.Subscription)}).Metadata()
		if err != nil {
			require.False(t, ok)
			return
		}
		// The client reads a malformed number as zero.
		if want.NumDelivered > 0 && want.Sequence.Stream > 0 && want.Sequence.Consumer > 0 && want.Timestamp.UnixNano() > 0 && max(want.NumDelivered, want.Sequence.Stream, want.Sequence.Consumer) < 1<<63 {
			require.True(t, ok)
			assert.Equal(t, delivery{int64(want.NumDelivered), int64(want.Sequence.Stream), want.Timestamp.UnixNano(), int64(want.Sequence.Consumer)}, got)
		}
	})
}

func TestAnswersForAVanishedMessageCannotSettleItsSuccessor(t *testing.T) {
	info := &jetstream.ConsumerInfo{Config: jetstream.ConsumerConfig{AckWait: time.Minute}}
	l := newAckTracker(nil, info)
	old := l.track("old", delivery{sequence: 1, storedAt: 1})
	successor := l.track("successor", delivery{sequence: 1, storedAt: 2})
	old.Ack()
	assert.Empty(t, l.done)
	assert.Equal(t, []string{"successor"}, l.heldReplies())

	info.Created = time.Now()
	l.follow(info)
	successor.Ack()
	assert.Empty(t, l.done)
	assert.Empty(t, l.heldReplies())
}

// Instances of two releases read the same shards during a deploy, so these never change.
func TestShardsKeepTheirNamesAndTheirLanes(t *testing.T) {
	assert.Equal(t, "billing_shard2of6", durable{name: "billing"}.divided(6)[1].name)
	assert.Equal(t, []int{1, 6}, shardCounts([]string{"billing_shard2of6", "billing2", "billing", "audit_shard1of2", "billing_shard1of0"}, "billing"))
	byAccount := shard{orderBy: consumer.Field("account")}
	const abc = uint64(0xba7816bf8f01cfea) // the start of its SHA-256
	assert.Equal(t, abc, byAccount.laneOf(&consumer.Message{Body: []byte(`{"account":"abc"}`)}))
	assert.Equal(t, abc, byAccount.laneOf(&consumer.Message{Topic: "abc"}))
}

func TestATakeoverStartsOverAfterAResetThatLandsLate(t *testing.T) {
	state := func(deliveries uint64, unacknowledged int) *jetstream.ConsumerInfo {
		return &jetstream.ConsumerInfo{Delivered: jetstream.SequenceInfo{Consumer: deliveries}, NumAckPending: unacknowledged}
	}
	start, afterOnePull := state(3, 3), &puller{next: 5}
	assert.NoError(t, checkUndisturbed(afterOnePull, start, state(4, 4)))
	assert.ErrorIs(t, checkUndisturbed(afterOnePull, start, state(5, 5)), errGap)
	assert.True(t, startsOver(checkUndisturbed(afterOnePull, start, state(0, 0))))
}
