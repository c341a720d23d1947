package kafka_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/brokers/brokertest"
	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	// kfake can strand these on its own mutex, if it is closed while a control function sleeps.
	const cluster = "github.com/twmb/franz-go/pkg/kfake.(*Cluster)."
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(cluster+"run"), goleak.IgnoreAnyFunction(cluster+"runControl.func1"),
		goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick")) // sarama never stops it
}

const patience = time.Minute

// A cluster is a test's view of a broker through franz-go, with a topic and a
// consumer name of its own.
type cluster struct {
	t           *testing.T
	fake        *kfake.Cluster // nil on Apache Kafka
	config      kafka.Config
	client      *kgo.Client
	admin       *kadm.Client
	topic, name string
}

func realCluster(t *testing.T) *cluster { return connect(t, testenv.Kafka(t)) }

func fakeCluster(t *testing.T, opts ...kfake.Opt) *cluster {
	fake, err := kfake.NewCluster(opts...)
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	c := connect(t, fake.ListenAddrs())
	c.fake = fake
	return c
}

func connect(t *testing.T, brokers []string) *cluster {
	c := &cluster{t: t, topic: testenv.Name(t), name: testenv.Name(t)}
	c.config = kafka.Config{Brokers: brokers, Topics: []string{c.topic}}
	c.client = c.producer()
	c.admin = kadm.NewClient(c.client)
	return c
}

// onBoth runs a test on Apache Kafka and on kfake.
func onBoth(t *testing.T, test func(*testing.T, *cluster)) {
	t.Parallel()
	t.Run("kafka", func(t *testing.T) {
		t.Parallel()
		test(t, realCluster(t))
	})
	t.Run("kfake", func(t *testing.T) {
		t.Parallel()
		test(t, fakeCluster(t, kfake.GroupMinSessionTimeout(time.Second)))
	})
}

func (c *cluster) producer(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.config.Brokers...), kgo.DefaultProduceTopic(c.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(1 << 20), kgo.MetadataMinAge(20 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.UnknownTopicRetries(-1),
	}, opts...)...)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// create makes the test's topic. Settings are names and values in turn.
func (c *cluster) create(partitions int32, settings ...string) *cluster {
	c.createTopic(c.topic, partitions, settings...)
	return c
}

func (c *cluster) createTopic(topic string, partitions int32, settings ...string) {
	configs := map[string]*string{}
	for i := 0; i < len(settings); i += 2 {
		configs[settings[i]] = &settings[i+1]
	}
	_, err := c.admin.CreateTopic(c.t.Context(), partitions, 1, configs, topic)
	require.NoError(c.t, err)
	eventually(c.t, "the topic has leaders", func() bool {
		ends, err := c.admin.ListEndOffsets(c.t.Context(), topic)
		return err == nil && ends.Error() == nil && len(ends[topic]) == int(partitions)
	})
}

func (c *cluster) source() *kafka.Source { return kafka.NewSource(c.config) }

func (c *cluster) produce(records ...*kgo.Record) {
	require.NoError(c.t, c.client.ProduceSync(c.t.Context(), records...).FirstErr())
}

func records(partition int32, bodies ...string) []*kgo.Record {
	list := make([]*kgo.Record, len(bodies))
	for i, body := range bodies {
		list[i] = &kgo.Record{Partition: partition, Value: []byte(body)}
	}
	return list
}

func (c *cluster) send(bodies ...string) { c.produce(records(0, bodies...)...) }

func numbers(from, to int) []string {
	var texts []string
	for i := from; i < to; i++ {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}

// committed returns the group's offsets in the test's topic, or nil if it can't.
func (c *cluster) committed() map[int32]int64 {
	all, err := c.admin.FetchOffsets(context.Background(), c.name)
	if err != nil {
		return nil
	}
	offsets := map[int32]int64{}
	for index, offset := range all[c.topic] {
		offsets[index] = offset.At
	}
	return offsets
}

func (c *cluster) awaitCommit(offset int64) {
	c.t.Helper()
	eventually(c.t, "the offset is committed", func() bool { return c.committed()[0] == offset })
}

func (c *cluster) awaitNoLag() {
	c.t.Helper()
	eventually(c.t, "the lag is zero", func() bool {
		ends, err := c.admin.ListEndOffsets(c.t.Context(), c.topic)
		committed := c.committed()
		for index, end := range ends[c.topic] {
			if end.Err != nil || committed[index] != end.Offset {
				return false
			}
		}
		return err == nil && len(ends[c.topic]) > 0
	})
}

func (c *cluster) group() kadm.DescribedGroup {
	groups, _ := c.admin.DescribeGroups(c.t.Context(), c.name)
	return groups[c.name]
}

func (c *cluster) awaitMembers(n int) {
	c.t.Helper()
	eventually(c.t, "the group is stable", func() bool {
		group := c.group()
		return group.State == "Stable" && len(group.Members) == n
	})
}

func eventually(t *testing.T, what string, check func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !check(); time.Sleep(25 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		require.FailNow(t, "waited in vain")
	}
	return value
}

type harness struct{ *cluster }

func (h harness) Topic() string                       { return h.topic }
func (h harness) Source(*testing.T) brokertest.Source { return h.source() }
func (h harness) MaxBodySize() int                    { return 1<<20 - 200 }

func (h harness) Publish(_ *testing.T, messages ...consumer.Message) {
	list := make([]*kgo.Record, len(messages))
	for i, m := range messages {
		list[i] = &kgo.Record{Value: m.Body}
		for _, field := range m.Headers {
			list[i].Headers = append(list[i].Headers, kgo.RecordHeader{Key: field.Name, Value: []byte(field.Value)})
		}
	}
	h.produce(list...)
}

func (h harness) Drop(*testing.T) { h.deleteBefore(-1) } // -1 is the end

func TestContractOnKafka(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, func(t *testing.T) brokertest.Harness { return harness{realCluster(t).create(1)} })
}

func TestContractOnKfake(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, func(t *testing.T) brokertest.Harness { return harness{fakeCluster(t).create(1)} })
}
