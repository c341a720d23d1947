package kafka

import "context"

// DeleteBefore trims a topic's first partition, as read from a broker under a topic ID.
func DeleteBefore(ctx context.Context, config Config, topic string, node int32, id topicID, before position) error {
	c, err := NewSource(config).connect()
	if err != nil {
		return err
	}
	defer c.client.Close()
	if _, err := c.layout(ctx, topic); err != nil {
		return err
	}
	return c.deleteBefore(ctx, partitionID{topic: topic}, leader{node, before.Epoch, id}, before)
}
