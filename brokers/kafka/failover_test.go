package kafka_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

const loadPartitions, loadKeys = 6, 24

// A load numbers the records of each key, and wants them handled once and in order.
type load struct {
	*cluster
	sent    atomic.Int64 // for each key
	stop    context.CancelFunc
	stopped func() error

	mu      sync.Mutex
	handled map[string]int64
}

// startLoad calls each of the checks between two bursts.
func (c *cluster) startLoad(checks ...func()) *load {
	l := &load{cluster: c, handled: map[string]int64{}}
	l.stop, l.stopped = c.background(func(ctx context.Context) error {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			var burst []*kgo.Record
			for n := l.sent.Load(); n < l.sent.Load()+5; n++ {
				for key := range int32(loadKeys) {
					burst = append(burst, &kgo.Record{Partition: key % loadPartitions, Key: fmt.Append(nil, key), Value: fmt.Append(nil, n)})
				}
			}
			if err := c.client.ProduceSync(c.t.Context(), burst...).FirstErr(); err != nil {
				return err
			}
			l.sent.Add(5)
			for _, check := range checks {
				check()
			}
		}
		return nil
	})
	return l
}

func (l *load) handle(_ context.Context, m *consumer.Message) error {
	time.Sleep(2 * time.Millisecond) // keeps a backlog in each instance
	l.mu.Lock()
	defer l.mu.Unlock()
	assert.Equal(l.t, strconv.FormatInt(l.handled[string(m.RecordKey)], 10), string(m.Body), "key %s", m.RecordKey)
	l.handled[string(m.RecordKey)]++
	return nil
}

// slowest returns the least count that any key has reached.
func (l *load) slowest() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	least := l.handled["0"]
	for key := range loadKeys {
		least = min(least, l.handled[strconv.Itoa(key)])
	}
	return least
}

// awaitProgress waits until every key has got past what was sent so far.
func (l *load) awaitProgress(after string) {
	l.t.Helper()
	sent := l.sent.Load()
	eventually(l.t, "every key goes on after "+after, func() bool { return l.slowest() > sent })
}

func (l *load) finish() {
	l.stop()
	require.NoError(l.t, l.stopped())
	l.awaitNoLag()
	assert.Equal(l.t, l.sent.Load(), l.slowest())
	l.t.Logf("%d messages were handled", l.slowest()*loadKeys)
}

// commitsOnlyAdvance returns a check that no offset has gone back since its last call.
func (c *cluster) commitsOnlyAdvance() func() {
	highest := map[int32]int64{}
	return func() {
		for index, offset := range c.committed() {
			assert.GreaterOrEqual(c.t, offset, highest[index], "partition %d went back", index)
			highest[index] = offset
		}
	}
}

// It doesn't run beside the other tests, as three more brokers would starve them.
func TestThreeBrokersThatCrashAndRestartLoseDoubleAndReorderNothing(t *testing.T) {
	brokers := testenv.StartKafkaCluster(t)
	c, keys := connect(t, brokers.Addrs), sharedStore(t)
	eventually(t, "the topic has three replicas", func() bool {
		_, err := c.admin.CreateTopic(t.Context(), loadPartitions, 3, nil, c.topic)
		return err == nil
	})
	restart := func(node int32) {
		require.NoError(t, brokers.Nodes[node].Start())
		eventually(t, "every replica is in sync", func() bool {
			topics, err := c.admin.ListTopicsWithInternal(t.Context())
			inSync := err == nil
			topics.EachPartition(func(p kadm.PartitionDetail) { inSync = inSync && len(p.ISR) == 3 })
			return inSync
		})
	}
	restart(0)
	load := c.startLoad()
	var stops []func()
	join := func() { stops = append(stops, c.consume(keys, consumer.Config{Concurrency: 4}, load.handle)) }
	replaceOldest := func() {
		join()
		stops[0]()
		stops = stops[1:]
	}
	join()
	join()
	c.awaitMembers(2)
	load.awaitProgress("the start")

	for _, victim := range []struct {
		role string
		node func() int32
	}{
		{"a leader", func() int32 {
			topics, err := c.admin.ListTopics(t.Context(), c.topic)
			require.NoError(t, err)
			coordinator := c.group().Coordinator.NodeID
			for _, p := range topics[c.topic].Partitions {
				if p.Leader != coordinator {
					return p.Leader
				}
			}
			return coordinator
		}},
		{"the coordinator", func() int32 { return c.group().Coordinator.NodeID }},
	} {
		node := victim.node()
		require.NoError(t, brokers.Nodes[node].Kill())
		load.awaitProgress("the kill of " + victim.role)
		replaceOldest()
		restart(node)
	}
	for node := range int32(len(brokers.Nodes)) {
		require.NoError(t, brokers.Nodes[node].Stop())
		replaceOldest()
		load.awaitProgress("a clean stop")
		restart(node)
	}
	load.finish()
}
