package group

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
)

// NoOffset is the position in a partition that the group has never committed.
var NoOffset = wire.Position{Offset: wire.Unknown, Epoch: wire.Unknown}

// An Offset is the group's place in a partition.
type Offset struct {
	// Next is where to read, or [NoOffset].
	Next wire.Position
	// Ours is false if it was set from outside, as by an operator's reset or a mirror.
	Ours bool
}

// A stamp goes with each commit, as its metadata. It tells the commit from another
// program's, and names the topic that was read: Kafka files offsets by a topic's
// name, so it accepts a late one for a new topic of that name.
type stamp struct{ program, cluster, topicID string }

const program = "semel"

func newStamp(layout wire.Layout, topic string) stamp {
	s := stamp{program: program, cluster: layout.Cluster}
	if id := layout.Topics[topic].ID; id.Known() {
		s.topicID = id.String()
	}
	return s
}

func (s stamp) String() string {
	return strings.TrimSpace(s.program + " " + s.cluster + " " + s.topicID)
}

func parseStamp(text string) (s stamp) {
	s.program, text, _ = strings.Cut(text, " ")
	s.cluster, s.topicID, _ = strings.Cut(text, " ")
	return s
}

// read says what a commit means in the topic that s stands for.
func (s stamp) read(commit offsetfetch.ResponsePartition) Offset {
	next := wire.Position{Offset: max(commit.CommittedOffset, wire.Unknown), Epoch: wire.Unknown}
	theirs := parseStamp(commit.Metadata)
	ours := theirs.program == program && theirs.cluster == s.cluster
	switch {
	case !ours:
		// A mirror carries offsets over to another cluster, where IDs and epochs differ.
	case theirs.topicID != s.topicID && theirs.topicID != "" && s.topicID != "":
		next = NoOffset
	default:
		next.Epoch = commit.ComittedLeaderEpoch
	}
	return Offset{Next: next, Ours: ours}
}

// Commit stores where to read next in each partition, of the topics as layout has
// them. After a [wire.ErrInDoubt] it may still land, until a later generation has formed.
func (g *Generation) Commit(ctx context.Context, layout wire.Layout, positions map[wire.Partition]wire.Position) error {
	req := &offsetcommit.Request{GroupID: g.member.config.Group, GenerationID: g.id, MemberID: g.memberID}
	for _, t := range byTopic(slices.Collect(maps.Keys(positions))) {
		topic, metadata := offsetcommit.RequestTopic{Name: t.Topic}, newStamp(layout, t.Topic).String()
		for _, index := range t.Partitions {
			next := positions[wire.Partition{Topic: t.Topic, Index: index}]
			topic.Partitions = append(topic.Partitions, offsetcommit.RequestPartition{
				PartitionIndex: index, CommittedOffset: next.Offset, CommittedLeaderEpoch: next.Epoch, CommittedMetadata: metadata,
			})
		}
		req.Topics = append(req.Topics, topic)
	}
	var res offsetcommit.Response
	return evicted(g.member.call(ctx, 0, wire.Once{Message: req}, &res, func() (code int16) {
		for _, t := range res.Topics {
			for _, p := range t.Partitions {
				code = cmp.Or(code, p.ErrorCode)
			}
		}
		return code
	}))
}

// Committed returns the group's offset in each of the partitions, of the topics as
// layout has them.
func (m *Member) Committed(ctx context.Context, layout wire.Layout, partitions []wire.Partition) (map[wire.Partition]Offset, error) {
	req := &offsetfetch.Request{GroupID: m.config.Group, Topics: []offsetfetch.RequestTopic{}}
	for _, t := range byTopic(partitions) {
		req.Topics = append(req.Topics, offsetfetch.RequestTopic{Name: t.Topic, PartitionIndexes: t.Partitions})
	}
	offsets := map[wire.Partition]Offset{}
	for _, p := range partitions {
		offsets[p] = Offset{Next: NoOffset}
	}
	var res offsetfetch.Response
	err := m.call(ctx, 0, req, &res, func() int16 {
		code := res.ErrorCode
		for _, t := range res.Topics {
			for _, p := range t.Partitions {
				code = cmp.Or(code, p.ErrorCode)
				offsets[wire.Partition{Topic: t.Name, Index: p.PartitionIndex}] = newStamp(layout, t.Name).read(p)
			}
		}
		return code
	})
	return offsets, err
}
