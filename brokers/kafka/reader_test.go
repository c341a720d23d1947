package kafka_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/brokertest"
	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

func (c *cluster) readerConfig() kafkago.ReaderConfig {
	return kafkago.ReaderConfig{
		Brokers: c.config.Brokers, GroupID: c.name, Topic: c.topic,
		MaxWait: 100 * time.Millisecond, HeartbeatInterval: 100 * time.Millisecond, JoinGroupBackoff: 100 * time.Millisecond,
	}
}

func (c *cluster) reader(adjust ...func(*kafkago.ReaderConfig)) *kafkago.Reader {
	config := c.readerConfig()
	for _, change := range adjust {
		change(&config)
	}
	reader := kafkago.NewReader(config)
	c.t.Cleanup(func() { assert.NoError(c.t, reader.Close()) })
	return reader
}

// readerHarness makes a Reader for each run, as a Reader joins its group at once.
type readerHarness struct{ harness }

type readerPerRun struct {
	*kafka.Source
	cluster cluster
}

func (s readerPerRun) Open(ctx context.Context, sub consumer.Subscription) (consumer.Feed, error) {
	s.cluster.name = sub.Name
	reader := kafkago.NewReader(s.cluster.readerConfig()) // which the feed closes
	feed, err := kafka.NewReaderSource(reader).Open(ctx, sub)
	if err != nil {
		err = errors.Join(err, reader.Close())
	}
	return feed, err
}

func (h readerHarness) Source(*testing.T) brokertest.Source {
	return readerPerRun{h.source(), *h.cluster}
}

func TestContractThroughAReader(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, func(t *testing.T) brokertest.Harness { return readerHarness{harness{realCluster(t).create(1)}} })
}

func TestReaderThatWouldLoseOrMisreadIsRefused(t *testing.T) {
	t.Parallel()
	c := realCluster(t).create(1)
	for want, adjust := range map[string]func(*kafkago.ReaderConfig){
		"no GroupID":            func(config *kafkago.ReaderConfig) { config.GroupID = "" },
		"ReadCommitted":         func(config *kafkago.ReaderConfig) { config.IsolationLevel = kafkago.ReadCommitted },
		"LastOffset":            func(config *kafkago.ReaderConfig) { config.StartOffset = kafkago.LastOffset },
		"OffsetOutOfRangeError": func(config *kafkago.ReaderConfig) { config.OffsetOutOfRangeError = true },
	} {
		source := kafka.NewReaderSource(c.reader(adjust))
		_, err := source.Open(t.Context(), c.subscription())
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "kafka.NewSource")
		assert.Equal(t, err, source.Check(t.Context(), c.subscription())[0].Err)
	}
	_, err := kafka.NewReaderSource(nil).Open(t.Context(), c.subscription())
	assert.ErrorContains(t, err, "nil")
}

func TestReaderKeepsItsDialerGroupAndStatisticsAndServesOneRun(t *testing.T) {
	t.Parallel()
	c := realCluster(t).create(1)
	c.send("a", "b", "c")
	brokers, user, password := testenv.KafkaSASL(t)
	var dials atomic.Int32
	reader := c.reader(func(config *kafkago.ReaderConfig) {
		config.Brokers = brokers
		config.Dialer = &kafkago.Dialer{
			SASLMechanism: plain.Mechanism{Username: user, Password: password},
			DialFunc: func(ctx context.Context, network, address string) (net.Conn, error) {
				dials.Add(1)
				return new(net.Dialer).DialContext(ctx, network, address)
			},
		}
	})
	source := kafka.NewReaderSource(reader)
	in := c.startFrom(source, func(sub *consumer.Subscription) { sub.Name += "-other" })
	got := in.expect("a", "b", "c")
	got[2].ack()
	got[0].ack()
	c.awaitCommit(1)
	require.NoError(t, in.Put(t.Context(), c.letter(1, 10)))
	assert.EqualValues(t, 3, reader.Stats().Messages)
	assert.Positive(t, dials.Load())
	in.stop()

	_, err := source.Open(t.Context(), c.subscription())
	require.ErrorContains(t, err, "one run")
	c.startFrom(kafka.NewReaderSource(c.reader())).finish("b", "c")
}

func TestReaderReportsDeletedRecordsAndItsBacklog(t *testing.T) {
	t.Parallel()
	c := realCluster(t).create(1)
	c.send(numbers(0, 10)...)
	require.NoError(t, c.admin.CommitAllOffsets(t.Context(), c.name, c.offsets(2)))
	c.deleteBefore(6)
	in := c.startFrom(kafka.NewReaderSource(c.reader()), func(sub *consumer.Subscription) { sub.MaxInFlight = 1 })
	in.expect("6")
	eventually(t, "both are reported", func() bool { return in.lost.Load() == 4 && in.backlog.Load() == 3 })
	assert.Contains(t, in.log.String(), "from=2 to=5")
	assert.Never(t, func() bool { return in.backlog.Load() != 3 }, 4*time.Second, 10*time.Millisecond, "the replays' group reports none")
}

func TestReaderThatStandsStillSaysWhy(t *testing.T) {
	t.Parallel()
	t.Run("past the end", func(t *testing.T) {
		t.Parallel()
		c := realCluster(t).create(1)
		require.NoError(t, c.admin.CommitAllOffsets(t.Context(), c.name, c.offsets(100)))
		assert.ErrorContains(t, c.startFrom(kafka.NewReaderSource(c.reader())).awaitOutage("reader offsets"), "cut or replaced")
	})
	t.Run("new partition", func(t *testing.T) {
		t.Parallel()
		c := realCluster(t).create(1)
		c.send("old")
		in := c.startFrom(kafka.NewReaderSource(c.reader()))
		in.finish("old")
		c.awaitCommit(1)
		c.addPartition("new")
		assert.ErrorContains(t, in.awaitOutage("reader offsets"), "WatchPartitionChanges")
	})
}
