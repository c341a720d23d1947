package wire

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
	"github.com/segmentio/kafka-go/protocol/metadata"
)

// A Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Index) }

// A Layout is the cluster as one broker saw it.
type Layout struct {
	Brokers    int
	Topics     map[string]Topic
	controller string
}

// A Topic is one topic in a [Layout].
type Topic struct {
	// Err is kafka.UnknownTopicOrPartition for a topic that doesn't exist.
	Err error
	// Leaders has an address for each partition, or "" while it has no leader.
	Leaders  []string
	Replicas int
}

// Leader returns the address that serves p.
func (l Layout) Leader(p Partition) (string, error) {
	topic := l.Topics[p.Topic]
	switch {
	case topic.Err != nil:
		return "", topic.Err
	case int(p.Index) >= len(topic.Leaders) || topic.Leaders[p.Index] == "":
		return "", kafka.LeaderNotAvailable
	}
	return topic.Leaders[p.Index], nil
}

// Layout asks where the topics are now. It never has one created.
func (c *Client) Layout(ctx context.Context, topics ...string) (Layout, error) {
	var res metadata.Response
	// A nil list would ask for every topic.
	if err := c.CallAny(ctx, &metadata.Request{TopicNames: append([]string{}, topics...)}, &res); err != nil {
		return Layout{}, err
	}
	addrs := map[int32]string{}
	for _, b := range res.Brokers {
		addrs[b.NodeID] = Address(b.Host, b.Port)
	}
	c.mu.Lock()
	c.brokers = slices.Collect(maps.Values(addrs))
	c.mu.Unlock()

	layout := Layout{Brokers: len(addrs), Topics: map[string]Topic{}, controller: addrs[res.ControllerID]}
	for _, name := range topics {
		layout.Topics[name] = Topic{Err: errUnanswered}
	}
	for _, t := range res.Topics {
		topic := Topic{Err: Code(t.ErrorCode), Leaders: make([]string, len(t.Partitions))}
		for _, p := range t.Partitions {
			if i := int(p.PartitionIndex); i >= 0 && i < len(topic.Leaders) {
				topic.Leaders[i] = addrs[p.LeaderID]
			}
			topic.Replicas = max(topic.Replicas, len(p.ReplicaNodes))
		}
		layout.Topics[t.Name] = topic
	}
	return layout, nil
}

// Leader asks which address serves p now.
func (c *Client) Leader(ctx context.Context, p Partition) (string, error) {
	layout, err := c.Layout(ctx, p.Topic)
	if err != nil {
		return "", err
	}
	return layout.Leader(p)
}

// Settings returns a topic's configuration, defaults included.
func (c *Client) Settings(ctx context.Context, topic string) (map[string]string, error) {
	req := &describeconfigs.Request{Resources: []describeconfigs.RequestResource{
		{ResourceType: int8(kafka.ResourceTypeTopic), ResourceName: topic},
	}}
	var res describeconfigs.Response
	if err := c.CallAny(ctx, req, &res); err != nil {
		return nil, err
	}
	if len(res.Resources) != 1 {
		return nil, errUnanswered
	}
	settings := map[string]string{}
	for _, entry := range res.Resources[0].ConfigEntries {
		settings[entry.ConfigName] = entry.ConfigValue
	}
	return settings, Code(res.Resources[0].ErrorCode)
}

// A NewTopic describes a topic of one partition.
type NewTopic struct {
	Name     string
	Replicas int
	Settings map[string]string
}

// Create makes the topic, or with dryRun asks whether it could. A topic that
// exists already is no error.
func (c *Client) Create(ctx context.Context, layout Layout, topic NewTopic, dryRun bool) error {
	if layout.controller == "" {
		return kafka.NotController
	}
	spec := createtopics.RequestTopic{Name: topic.Name, NumPartitions: 1, ReplicationFactor: int16(topic.Replicas)}
	for name, value := range topic.Settings {
		spec.Configs = append(spec.Configs, createtopics.RequestConfig{Name: name, Value: value})
	}
	req := &createtopics.Request{Topics: []createtopics.RequestTopic{spec}, TimeoutMs: Millis(Timeout), ValidateOnly: dryRun}
	var res createtopics.Response
	if err := c.Call(ctx, layout.controller, Timeout, req, &res); err != nil {
		return err
	}
	if len(res.Topics) != 1 {
		return errUnanswered
	}
	if answer := res.Topics[0]; answer.ErrorCode != 0 && kafka.Error(answer.ErrorCode) != kafka.TopicAlreadyExists {
		return fmt.Errorf("%w (%q)", Code(answer.ErrorCode), answer.ErrorMessage)
	}
	return nil
}
