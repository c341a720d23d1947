package wire

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// A Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Index) }

// A TopicID tells a topic from an earlier one of its name. It is zero before Kafka 2.8.
type TopicID [16]byte

// Known reports whether the broker gave an ID.
func (id TopicID) Known() bool { return id != TopicID{} }

// String is the ID as Kafka's tools print it.
func (id TopicID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// A Layout is the cluster as one broker saw it.
type Layout struct {
	Cluster    string
	Brokers    []string
	Topics     map[string]Topic
	controller string
}

// A Topic is one topic in a [Layout].
type Topic struct {
	// Err is kafka.UnknownTopicOrPartition for a topic that doesn't exist.
	Err error
	ID  TopicID
	// Leaders has one for each partition.
	Leaders  []Leader
	Replicas int
}

// A Leader serves one partition of one topic for one term. A broker refuses to be
// read from as a leader of another topic or term.
type Leader struct {
	// Addr is empty while there is none.
	Addr    string
	TopicID TopicID
	// Epoch rises with each election. It is [Unknown] before Kafka 2.4.
	Epoch int32
}

// Leader returns who serves p.
func (l Layout) Leader(p Partition) (Leader, error) {
	topic := l.Topics[p.Topic]
	switch {
	case topic.Err != nil:
		return Leader{}, topic.Err
	case int(p.Index) >= len(topic.Leaders) || topic.Leaders[p.Index].Addr == "":
		return Leader{}, kafka.LeaderNotAvailable
	}
	return topic.Leaders[p.Index], nil
}

// Layout asks where the topics are now. It never has one created.
func (c *Client) Layout(ctx context.Context, topics ...string) (Layout, error) {
	var layout Layout
	if err := c.doAny(ctx, layoutRequest(topics, &layout)); err != nil {
		return Layout{}, err
	}
	c.mu.Lock()
	c.brokers = layout.Brokers
	c.mu.Unlock()
	return layout, nil
}

// Leader asks who serves p now.
func (c *Client) Leader(ctx context.Context, p Partition) (Leader, error) {
	layout, err := c.Layout(ctx, p.Topic)
	if err != nil {
		return Leader{}, err
	}
	return layout.Leader(p)
}

// The versions of Metadata that matter.
const (
	metadataOldest = 7
	// Earlier brokers can report a stale epoch during a reassignment, and then refuse it.
	metadataWithEpochs = 9
	metadataFlexible   = 9
	metadataWithIDs    = 10
)

func layoutRequest(topics []string, into *Layout) request {
	return request{
		key: protocol.Metadata, versions: []int16{metadataWithIDs, metadataWithEpochs, metadataOldest},
		encode: func(version int16) []byte { return encodeMetadata(topics, version) },
		decode: func(frame []byte, version int16) (err error) {
			*into, err = decodeMetadata(topics, frame, version)
			return err
		},
	}
}

func encodeMetadata(topics []string, version int16) []byte {
	e := newEncoder(version >= metadataFlexible)
	e.count(len(topics))
	for _, name := range topics {
		if version >= metadataWithIDs {
			e.id(TopicID{})
		}
		e.string(name)
		e.endStruct()
	}
	e.int8(0) // create no topic
	if version > metadataOldest {
		e.int8(0) // list no permissions for the cluster,
		e.int8(0) // or for the topics
	}
	e.endStruct()
	return e.data
}

func decodeMetadata(topics []string, frame []byte, version int16) (Layout, error) {
	d := newDecoder(frame, version >= metadataFlexible)
	d.int32() // throttle time
	addrs := map[int32]string{}
	d.structs(func() {
		node, host, port := d.int32(), d.string(), d.int32()
		d.string() // rack
		addrs[node] = Address(host, port)
	})
	layout := Layout{Cluster: d.string(), controller: addrs[d.int32()], Brokers: slices.Collect(maps.Values(addrs)), Topics: map[string]Topic{}}
	for _, name := range topics {
		layout.Topics[name] = Topic{Err: errUnanswered}
	}
	d.structs(func() {
		topic, name := Topic{Err: Code(d.int16())}, d.string()
		if version >= metadataWithIDs {
			topic.ID = d.id()
		}
		d.take(1) // whether it is internal
		leaders := map[int32]Leader{}
		d.structs(func() {
			d.int16() // an error, which the leader's absence shows as well
			index, leader := d.int32(), Leader{Addr: addrs[d.int32()], TopicID: topic.ID, Epoch: d.int32()}
			if version < metadataWithEpochs {
				leader.Epoch = Unknown
			}
			leaders[index], topic.Replicas = leader, max(topic.Replicas, d.skipInt32s())
			d.skipInt32s() // replicas in sync
			d.skipInt32s() // replicas offline
		})
		if version > metadataOldest {
			d.int32() // permissions
		}
		for index := range int32(len(leaders)) {
			topic.Leaders = append(topic.Leaders, leaders[index])
		}
		layout.Topics[name] = topic
	})
	return layout, d.err
}
