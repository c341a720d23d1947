package kafka

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// balancers has a group turn cooperative once its last eager member has left.
func (c Config) balancers() kgo.Opt {
	first := kgo.CooperativeStickyBalancer()
	if !c.ServerAssignment { // which franz-go uses only with a balancer of its own
		first = cooperativeBalancer{first}
	}
	return kgo.Balancers(first, eagerBalancer{kgo.RoundRobinBalancer()}, eagerBalancer{kgo.RangeBalancer()}, kgo.StickyBalancer())
}

// An eagerBalancer subscribes in the first format, as a kafka-go leader can read no later one.
type eagerBalancer struct{ kgo.GroupBalancer }

func (eagerBalancer) JoinGroupMetadata(topics []string, _ map[string][]int32, _ int32) []byte {
	return (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil)
}

// A cooperativeBalancer doesn't count the replay topic, which is mostly empty. An
// instance could otherwise get nothing else, while another has two partitions.
type cooperativeBalancer struct{ kgo.GroupBalancer }

func (c cooperativeBalancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	b, err := kgo.NewConsumerBalancer(c, members)
	if err != nil {
		return nil, nil, err
	}
	return b, b.MemberTopics(), nil
}

func (c cooperativeBalancer) Balance(b *kgo.ConsumerBalancer, topics map[string]int32) kgo.IntoSyncAssignment {
	counted := maps.Clone(topics)
	maps.DeleteFunc(counted, func(topic string, partitions int32) bool {
		return strings.HasSuffix(topic, replaySuffix) && partitions == 1
	})
	plan := c.GroupBalancer.(kgo.ConsumerBalancerBalance).Balance(b, counted).(*kgo.BalancePlan)
	for topic := range topics {
		if _, planned := counted[topic]; planned {
			continue
		}
		// It stays with its owner, or else goes to the first member that reads it.
		var reader *kmsg.JoinGroupResponseMember
		b.EachMember(func(member *kmsg.JoinGroupResponseMember, meta *kmsg.ConsumerMemberMetadata) {
			owns := slices.ContainsFunc(meta.OwnedPartitions, func(owned kmsg.ConsumerMemberMetadataOwnedPartition) bool { return owned.Topic == topic })
			if slices.Contains(meta.Topics, topic) && (reader == nil || owns) {
				reader = member
			}
		})
		if reader != nil {
			plan.AddPartition(reader, topic, 0)
		}
	}
	return plan
}
