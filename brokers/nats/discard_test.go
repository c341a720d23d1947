package nats_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

// A backlog is a dead-letter stream that no consumer reads, with letters that are numbered.
type backlog struct {
	*harness
	t    *testing.T
	feed consumer.Feed
}

func newBacklog(t *testing.T, h *harness) backlog {
	feed, err := h.source(t).Open(t.Context(), subscription())
	require.NoError(t, err)
	return backlog{h, t, feed}
}

// put stores the letters with the numbers from first up to end, in order.
func (b backlog) put(first, end int) {
	for n := first; n < end; n++ {
		require.NoError(b.t, b.feed.Put(b.t.Context(), numberedLetter(n)))
	}
}

func numberedLetter(n int) *consumer.Letter {
	return &consumer.Letter{ID: fmt.Sprintf("%020x", n), Message: consumer.Message{Position: consumer.Position{Stream: "PAY", Offset: int64(n)}}}
}

func (b backlog) list(count int) (consumer.DeadLetters, []*consumer.Letter) {
	return b.awaitLetters(b.t, "billing", count)
}

func (b backlog) stream() jetstream.Stream {
	stream, err := b.js.Stream(b.t.Context(), "SEMEL_DEAD_billing")
	require.NoError(b.t, err)
	return stream
}

func TestExactlyTheChosenLettersAreReplayedAndRemoved(t *testing.T) {
	t.Parallel()
	const count = 200
	for name, c := range map[string]struct {
		gone, kept []int
		deletes    uint64
	}{
		"all":                   {},
		"all but the oldest":    {kept: []int{0}, deletes: 199},
		"all but the newest":    {kept: []int{199}},
		"all but one within":    {kept: []int{150}, deletes: 49},
		"with a gap":            {gone: []int{100}, kept: []int{199}, deletes: 98},
		"one kept behind a gap": {gone: []int{100}, kept: []int{101}, deletes: 98},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBacklog(t, newHarness(t, testenv.NATS(t)))
			b.put(0, count)
			for _, n := range c.gone {
				require.NoError(t, b.stream().DeleteMsg(t.Context(), uint64(n+1)))
			}
			dead, letters := b.list(count - len(c.gone))
			letters = slices.DeleteFunc(letters, func(l *consumer.Letter) bool { return slices.Contains(c.kept, int(l.Message.Position.Offset)) })
			b.put(count, count+1)
			deletes, err := b.js.Conn().SubscribeSync("$JS.API.STREAM.MSG.DELETE.>")
			require.NoError(t, err)
			require.NoError(t, b.js.Conn().Flush())

			require.NoError(t, dead.Replay(t.Context(), letters))
			var left []int
			_, rest := b.list(len(c.kept) + 1)
			for _, l := range rest {
				left = append(left, int(l.Message.Position.Offset))
			}
			assert.Equal(t, append(c.kept, count), left)
			assert.EqualValues(t, len(letters)+len(left), b.stream().CachedInfo().State.Msgs)
			sent, _, err := deletes.Pending()
			require.NoError(t, err)
			assert.EqualValues(t, c.deletes, sent, "the oldest run goes in one purge")
		})
	}
}

func TestLettersOfADeletedStreamRemoveNoneOfItsSuccessor(t *testing.T) {
	t.Parallel()
	b := newBacklog(t, newHarness(t, testenv.NATS(t)))
	b.put(0, 100)
	dead, letters := b.list(100)
	require.NoError(t, b.js.DeleteStream(t.Context(), "SEMEL_DEAD_billing"))
	b = newBacklog(t, b.harness)
	b.put(99, 199)

	require.NoError(t, dead.Discard(t.Context(), letters))
	assert.EqualValues(t, 99, b.stream().CachedInfo().State.Msgs)
}

func TestNoLetterIsRemovedUnlessEveryReplayIsStored(t *testing.T) {
	t.Parallel()
	b := newBacklog(t, newHarness(t, testenv.NATS(t)))
	b.put(0, 100)
	dead, letters := b.list(100)
	config := b.stream().CachedInfo().Config
	config.MaxMsgs = 199
	_, err := b.js.UpdateStream(t.Context(), config)
	require.NoError(t, err)

	require.ErrorContains(t, dead.Replay(t.Context(), letters), "maximum messages")
	b.list(100)
}

func TestMoreReplaysThanMayBeUnconfirmedAreAllStoredOnACluster(t *testing.T) {
	t.Parallel()
	const writers, each = 50, 100
	b := newBacklog(t, newHarness(t, testenv.StartNATSCluster(t).URL, func(c *jetstream.StreamConfig) { c.Replicas = 3 }))
	var group sync.WaitGroup
	for w := range writers {
		group.Go(func() {
			for n := range each {
				assert.NoError(t, b.feed.Put(t.Context(), numberedLetter(w*each+n)))
			}
		})
	}
	group.Wait()
	dead, letters := b.list(writers * each)
	require.NoError(t, dead.Replay(t.Context(), letters))
	b.list(0)
	assert.EqualValues(t, writers*each, b.stream().CachedInfo().State.Msgs)
}
