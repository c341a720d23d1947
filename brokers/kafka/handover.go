package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/brokers/offsets"
)

// memberSuffix ends the client ID of a member that hands work over by its keys. The ID is
// all that a broker tells of a member during a rebalance.
const memberSuffix = ".semel-member"

func (m *member) owned() []*partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.partitions)
}

// onOffsets starts the partitions that this member has gained.
func (m *member) onOffsets(_ context.Context, _ *kgo.Client, res *kmsg.OffsetFetchResponse) error {
	m.handingOver.Lock()
	defer m.handingOver.Unlock()
	partitions := m.owned()
	for _, topic := range res.Groups[0].Topics {
		for _, commit := range topic.Partitions {
			id := partitionID{topic.Topic, commit.Partition}
			if commit.ErrorCode == 0 && m.ctx.Err() == nil && !slices.ContainsFunc(partitions, func(p *partition) bool { return p.partitionID == id }) {
				partitions = append(partitions, m.newPartition(id, commit))
			}
		}
	}
	m.own(partitions)
	m.startStopped()
	return nil
}

func (m *member) newPartition(id partitionID, commit kmsg.OffsetFetchResponseGroupTopicPartition) *partition {
	start, ours := m.latest.Load().stamp(id.topic).read(commit)
	p := &partition{partitionID: id, member: m}
	m.awaited.Delete(id)
	p.memberID, _ = m.client.GroupMetadata()
	if id.topic == m.replayTopic {
		if p.replays = (&replays{partition: p}); !ours {
			start = noPosition // a reset of the whole group must not skip waiting replays
		}
	}
	p.tracker, p.epoch = offsets.NewTracker(start.Offset), start.Epoch
	p.committed.Store(&start)
	return p
}

func (m *member) own(partitions []*partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.partitions = partitions
	m.fetcher.partitions.Store(int32(len(partitions)))
}

func (m *member) startStopped() {
	for _, p := range m.owned() {
		if p.intake == nil && m.ctx.Err() == nil {
			p.start(m.ctx)
		}
	}
}

// onAssigned follows every rebalance, and resumes what was stopped for it and has stayed.
func (m *member) onAssigned(_ context.Context, _ *kgo.Client, gained map[string][]int32) {
	for topic, indexes := range gained {
		for _, index := range indexes {
			m.awaited.Store(partitionID{topic, index}, true)
		}
	}
	m.handingOver.Lock()
	defer m.handingOver.Unlock()
	m.reportGroup(nil)
	if id, _ := m.client.GroupMetadata(); m.checkEviction(id) == nil {
		m.startStopped()
	}
}

// checkEviction ends the membership if the client has had to join under a new name. It
// then keeps its partitions without a word, although they may have had another owner.
func (m *member) checkEviction(memberID string) (err error) {
	if slices.ContainsFunc(m.owned(), func(p *partition) bool { return p.memberID != memberID }) {
		err = fmt.Errorf("%w: the group has evicted this instance", errDisowned)
		m.end(err)
	}
	return err
}

// onRevoked is also called with nothing, before a cooperative member joins again.
func (m *member) onRevoked(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
	if len(revoked) > 0 {
		m.handOver(func(p *partition) bool { return slices.Contains(revoked[p.topic], p.index) }, true)
		return
	}
	if m.config.ServerAssignment && m.ctx.Err() != nil {
		return // The last hand-over is under way, and waiting for it here would stop the heartbeats.
	}
	m.handingOver.Lock()
	defer m.handingOver.Unlock()
	// Another program's member may turn the group eager, and then gets its partitions without a warning.
	if partitions := m.owned(); len(partitions) > 0 {
		if strangers, classic := m.findStrangers(); strangers && classic {
			m.stop(partitions, func() bool { return true }, true)
		}
	}
}

func (m *member) onLost(context.Context, *kgo.Client, map[string][]int32) {
	m.handOver(func(*partition) bool { return true }, false)
}

// handOver gives up the partitions that are moving. It waits for their handlers only
// if the next owner might not see their keys.
func (m *member) handOver(moving func(*partition) bool, commit bool) {
	m.handingOver.Lock()
	defer m.handingOver.Unlock()
	drain := sync.OnceValue(func() bool {
		strangers, _ := m.findStrangers()
		return strangers
	})
	m.stop(slices.DeleteFunc(m.owned(), func(p *partition) bool { return !moving(p) }), drain, commit)
	m.committing.Lock()
	defer m.committing.Unlock()
	m.own(slices.DeleteFunc(m.owned(), moving))
}

func (m *member) stop(partitions []*partition, drain func() bool, commit bool) {
	var stopping sync.WaitGroup
	for _, p := range partitions {
		if p.intake == nil {
			continue
		}
		stopping.Go(func() {
			p.cancel()
			p.reading.Wait()
			if m.sub.SharedKeys {
				p.intake.Release()
			}
			if !m.sub.SharedKeys || drain() {
				p.intake.Drain()
			}
			p.intake = nil
		})
	}
	stopping.Wait()
	if commit && len(partitions) > 0 {
		m.commitLast(partitions)
	}
}

// findStrangers reports whether the group may have members that know nothing of this
// consumer's keys, and whether it is of the classic kind.
func (m *member) findStrangers() (found, classic bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(m.ctx), leaderPatience)
	defer cancel()
	isStranger := func(clientID string) bool { return !strings.HasSuffix(clientID, memberSuffix) }
	groups, err := m.cluster.admin.DescribeGroups(ctx, m.group)
	if members := groups[m.group].Members; len(members) > 0 {
		return slices.ContainsFunc(members, func(member kadm.DescribedGroupMember) bool { return isStranger(member.ClientID) }), true
	}
	newer, newerErr := m.cluster.admin.DescribeConsumerGroups(ctx, m.group)
	if members := newer[m.group].Members; len(members) > 0 {
		return slices.ContainsFunc(members, func(member kadm.ConsumerGroupMember) bool { return isStranger(member.ClientID) }), false
	}
	return errors.Join(err, newerErr, groups.Error()) != nil, !m.config.ServerAssignment
}
