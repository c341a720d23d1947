package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
)

// NoOffset stands for a partition that the group has never committed.
const NoOffset = -1

// signature goes with each commit, to tell it from one made by another program.
const signature = "semel"

// An Offset is the group's place in a partition.
type Offset struct {
	// Next is the offset to read, or [NoOffset].
	Next int64
	// Ours is false if it was set from outside, as by an operator's reset.
	Ours bool
}

// A heartbeat is also how a member hears of a rebalance, which the whole group
// waits for, so it is more frequent than the session needs.
const heartbeatEvery = 250 * time.Millisecond

// ErrEvicted says that the partitions may have another owner by now.
var ErrEvicted = errors.New("no longer a member of the group")

// KeepAlive sends heartbeats until ctx ends, also through a rebalance, and gives
// report the outcome of each. It returns an [ErrEvicted] when the broker says so,
// and when it has been out of touch for a session by this process's clock, as
// after a freeze.
func (g *Generation) KeepAlive(ctx context.Context, report func(error)) error {
	req := &heartbeat.Request{GroupID: g.member.config.Group, GenerationID: g.id, MemberID: g.memberID}
	expiry := time.Now().Add(g.session)
	for {
		select {
		case <-time.After(min(heartbeatEvery, time.Until(expiry))):
		case <-ctx.Done():
			return nil
		}
		sent := time.Now()
		if !sent.Before(expiry) {
			return fmt.Errorf("%w: no heartbeat got through for %v", ErrEvicted, g.session)
		}
		// A dead connection must leave time to try another.
		beat, cancel := context.WithTimeout(ctx, min(g.session/2, expiry.Sub(sent)))
		var res status
		err := evicted(g.member.call(beat, 0, req, &res, res.code))
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, ErrEvicted):
			return err
		case err == nil, errors.Is(err, kafka.RebalanceInProgress):
			expiry = sent.Add(g.session)
		}
		report(err)
	}
}

func evicted(err error) error {
	if errors.Is(err, kafka.UnknownMemberId) || errors.Is(err, kafka.IllegalGeneration) {
		return fmt.Errorf("%w: %w", ErrEvicted, err)
	}
	return err
}

// Commit stores the next offset to read in each partition. The broker refuses it
// once a later generation has formed.
func (g *Generation) Commit(ctx context.Context, offsets map[wire.Partition]int64) error {
	req := &offsetcommit.Request{GroupID: g.member.config.Group, GenerationID: g.id, MemberID: g.memberID}
	for _, t := range byTopic(slices.Collect(maps.Keys(offsets))) {
		topic := offsetcommit.RequestTopic{Name: t.Topic}
		for _, index := range t.Partitions {
			topic.Partitions = append(topic.Partitions, offsetcommit.RequestPartition{
				PartitionIndex: index, CommittedOffset: offsets[wire.Partition{Topic: t.Topic, Index: index}],
				CommittedLeaderEpoch: -1, CommittedMetadata: signature,
			})
		}
		req.Topics = append(req.Topics, topic)
	}
	var res offsetcommit.Response
	return evicted(g.member.call(ctx, 0, req, &res, func() (code int16) {
		for _, t := range res.Topics {
			for _, p := range t.Partitions {
				code = cmp.Or(code, p.ErrorCode)
			}
		}
		return code
	}))
}

// Committed returns the group's offset in each of the partitions.
func (m *Member) Committed(ctx context.Context, partitions []wire.Partition) (map[wire.Partition]Offset, error) {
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
				offsets[wire.Partition{Topic: t.Name, Index: p.PartitionIndex}] = Offset{max(p.CommittedOffset, NoOffset), p.Metadata == signature}
			}
		}
		return code
	})
	return offsets, err
}
