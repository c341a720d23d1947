package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/semel-go/semel/store"
)

// A Start says where a new group starts. The zero value is [Earliest].
type Start struct {
	latest bool
	at     time.Time
}

// Earliest starts at the oldest record.
func Earliest() Start { return Start{} }

// Latest starts at the end of each partition, as it is when the group is first opened.
// That place is kept with the consumer's keys, so nothing later is skipped: not in a
// partition or a topic that is added, and not after the group's offsets have expired.
func Latest() Start { return Start{latest: true} }

// At starts at each partition's first record whose timestamp is t or later.
func At(t time.Time) Start { return Start{at: t} }

// firstOffsets has the offsets at which a group began, by the stamp of their topic and its name.
type firstOffsets map[string]map[int32]int64

// startingOffset is for a partition in which the group has no offset.
func (p *partition) startingOffset(ctx context.Context, l leader) (int64, error) {
	m, at := p.member, p.member.config.Start.at
	if first, known := m.firstOffsets[m.latest.Load().stamp(p.topic).String()+" "+p.topic][p.index]; known {
		return first, nil
	}
	start, end, err := m.cluster.bounds(ctx, p.partitionID, l)
	if err != nil || at.UnixMilli() <= 0 || p.replays != nil {
		return start, err
	}
	first, err := m.cluster.offsetAt(ctx, p.partitionID, l, at.UnixMilli())
	if first == unknown {
		first = end // as it was before the search, so that a record that came meanwhile is read
	}
	return first, err
}

// rememberLatest finds where the group began, once for all instances and restarts.
func (f *feed) rememberLatest(ctx context.Context, topics []string) error {
	l, err := f.cluster.layout(ctx, topics...)
	if err != nil {
		return err
	}
	call := store.Call{Scope: store.Scope{Name: f.group, Topic: "semel.kafka.start"}, Key: "cluster " + l.clusterID, Retention: store.Forever}
	result, err := store.Do(ctx, f.sub.Store, call, func(ctx context.Context) (firstOffsets, error) {
		offsets, err := f.commitLatest(ctx, topics)
		first := firstOffsets{}
		for topic, partitions := range offsets {
			key := l.stamp(topic).String() + " " + topic
			first[key] = map[int32]int64{}
			for index, offset := range partitions {
				if offset.At >= 0 && topic != f.replayTopic {
					first[key][index] = offset.At
				}
			}
		}
		return first, err
	})
	if f.firstOffsets = result.Value; errors.Is(err, store.ErrResultTooLarge) || errors.Is(err, store.ErrResultLost) {
		return nil // expired offsets then lead to the oldest record
	}
	return err
}

// commitLatest returns the group's offsets. If it has none, it commits the topics' ends first.
func (f *feed) commitLatest(ctx context.Context, topics []string) (kadm.Offsets, error) {
	committed, err := f.cluster.admin.FetchOffsets(ctx, f.group)
	if err = errors.Join(err, committed.Error()); len(committed) > 0 || err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return committed.Offsets(), err
	}
	ends, err := f.cluster.admin.ListCommittedOffsets(ctx, topics...)
	if err = errors.Join(err, ends.Error()); err != nil {
		return nil, fmt.Errorf("list the topics' ends: %w", err)
	}
	if err = f.cluster.admin.CommitAllOffsets(ctx, f.group, ends.Offsets()); errors.Is(err, kerr.UnknownMemberID) {
		err = nil // the group has members, which have not committed yet
	}
	return ends.Offsets(), err
}
