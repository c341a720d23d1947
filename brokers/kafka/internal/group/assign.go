package group

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/consumer"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
)

// lead shares out the partitions, and returns how many each topic had.
func (m *Member) lead(ctx context.Context, members []joingroup.ResponseMember) ([]syncgroup.RequestAssignment, map[string]int, error) {
	readers := map[string][]string{}
	for _, member := range members {
		// Later versions only add fields at the end.
		var subscription consumer.Subscription
		if err := protocol.Unmarshal(member.Metadata, 0, &subscription); err != nil {
			return nil, nil, fmt.Errorf("read the subscription of member %q: %w", member.MemberID, err)
		}
		for _, topic := range subscription.Topics {
			readers[topic] = append(readers[topic], member.MemberID)
		}
	}
	layout, err := m.client.Layout(ctx, slices.Collect(maps.Keys(readers))...)
	if err != nil {
		return nil, nil, err
	}
	counts := map[string]int{}
	for topic := range readers {
		counts[topic] = len(layout.Topics[topic].Leaders)
	}
	shares := share(readers, counts)
	assignments := make([]syncgroup.RequestAssignment, len(members))
	for i, member := range members {
		assignments[i].MemberID = member.MemberID
		if assignments[i].Assignment, err = protocol.Marshal(0, consumer.Assignment{AssignedPartitions: byTopic(shares[member.MemberID])}); err != nil {
			return nil, nil, err
		}
	}
	return assignments, counts, nil
}

// share gives each partition to whichever of its topic's readers has the fewest of
// that topic, and then the fewest in all.
func share(readers map[string][]string, counts map[string]int) map[string][]wire.Partition {
	shares := map[string][]wire.Partition{}
	for _, topic := range slices.Sorted(maps.Keys(readers)) {
		ofTopic := map[string]int{}
		for index := range int32(counts[topic]) {
			member := slices.MinFunc(readers[topic], func(a, b string) int {
				return cmp.Or(cmp.Compare(ofTopic[a], ofTopic[b]), cmp.Compare(len(shares[a]), len(shares[b])), cmp.Compare(a, b))
			})
			ofTopic[member]++
			shares[member] = append(shares[member], wire.Partition{Topic: topic, Index: index})
		}
	}
	return shares
}

func byTopic(partitions []wire.Partition) []consumer.TopicPartition {
	indexes := map[string][]int32{}
	for _, p := range partitions {
		indexes[p.Topic] = append(indexes[p.Topic], p.Index)
	}
	topics := make([]consumer.TopicPartition, 0, len(indexes))
	for topic, list := range indexes {
		topics = append(topics, consumer.TopicPartition{Topic: topic, Partitions: list})
	}
	return topics
}

func decodeShare(data []byte) ([]wire.Partition, error) {
	if len(data) == 0 {
		return nil, nil
	}
	var assignment consumer.Assignment
	if err := protocol.Unmarshal(data, 0, &assignment); err != nil {
		return nil, fmt.Errorf("read the assignment: %w", err)
	}
	var partitions []wire.Partition
	for _, topic := range assignment.AssignedPartitions {
		for _, index := range topic.Partitions {
			partitions = append(partitions, wire.Partition{Topic: topic.Topic, Index: index})
		}
	}
	return partitions, nil
}
