package kafka

import (
	"context"
	"fmt"
	"math"

	"github.com/semel-go/semel/consumer"
)

// MessageAt reads the record at a position, and joins no group. It returns nil if there is none.
func (s *Source) MessageAt(ctx context.Context, position consumer.Position) (*consumer.Message, error) {
	c, err := s.connect()
	if err != nil {
		return nil, err
	}
	defer c.client.Close()
	m, err := c.messageAt(ctx, position)
	if err != nil {
		return nil, fmt.Errorf("kafka: read %v: %w", position, err)
	}
	return m, nil
}

func (c *cluster) messageAt(ctx context.Context, position consumer.Position) (*consumer.Message, error) {
	found, err := c.firstLayout(ctx, position.Stream)
	if err != nil {
		return nil, err
	}
	log := &topicLog{partitionID: partitionID{position.Stream, int32(min(position.Partition, math.MaxInt32))}, cluster: c}
	if _, exists := found.topics[log.topic].leaders[log.index]; !exists {
		return nil, nil
	}
	end, err := log.end(ctx)
	if err != nil || position.Offset >= end {
		return nil, err
	}
	for r, err := range log.read(ctx, position.Offset, position.Offset+1) {
		if err != nil {
			return nil, err
		}
		if r.Offset == position.Offset {
			return new(newMessage(log.partitionID, r)), nil
		}
	}
	return nil, nil
}
