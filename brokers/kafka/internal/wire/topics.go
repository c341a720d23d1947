package wire

import (
	"context"
	"fmt"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
)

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
