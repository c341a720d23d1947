package kafka

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/internal/backoff"
)

const (
	commitEvery   = 100 * time.Millisecond
	commitTimeout = 5 * time.Second
	// recommitEvery is how often offsets that haven't moved are committed too. That
	// mends what a commit undid that got no answer, and landed after a later one.
	recommitEvery = 5 * time.Second
	// lastTries bounds each step that is left once a partition has stopped.
	lastTries = 2 * time.Second
)

const lastCommitFailed = "semel: the last Kafka commit failed, so some finished messages will come again as duplicates"

var noPosition = position{Offset: unknown, Epoch: unknown}

// A stamp goes with each commit, as its metadata. It tells the commit from another
// program's, and names the topic that was read: Kafka files offsets by a topic's
// name, so it may accept a late one for a new topic of that name.
type stamp struct{ program, clusterID, topicID string }

func (l *layout) stamp(topic string) stamp {
	s := stamp{program: "semel", clusterID: l.clusterID}
	if id := l.topics[topic].id; id != (topicID{}) {
		s.topicID = base64.RawURLEncoding.EncodeToString(id[:]) // as Kafka's tools print it
	}
	return s
}

func (s stamp) String() string {
	return strings.TrimSpace(s.program + " " + s.clusterID + " " + s.topicID)
}

func parseStamp(text string) (s stamp) {
	s.program, text, _ = strings.Cut(text, " ")
	s.clusterID, s.topicID, _ = strings.Cut(text, " ")
	return s
}

// read says what a commit means in the topic that s stands for, and whether semel made
// it here. A mirror carries offsets over to another cluster, where IDs and epochs differ.
func (s stamp) read(commit kmsg.OffsetFetchResponseGroupTopicPartition) (next position, ours bool) {
	theirs := parseStamp(*cmp.Or(commit.Metadata, new("")))
	switch {
	case theirs.program != s.program || theirs.clusterID != s.clusterID:
		return position{Offset: max(commit.Offset, unknown), Epoch: unknown}, false
	case theirs.topicID != s.topicID && theirs.topicID != "" && s.topicID != "":
		return noPosition, true
	}
	return position{Offset: max(commit.Offset, unknown), Epoch: commit.LeaderEpoch}, true
}

func (m *member) keepCommitting(ctx context.Context) {
	defer m.outages.report(task{part: "commit"}, nil)
	for lastFull := time.Now(); backoff.Sleep(ctx, commitEvery); {
		if m.clock.joining.Load() {
			continue // a commit would wait for the join
		}
		full := time.Since(lastFull) > recommitEvery
		if full {
			lastFull = time.Now()
		}
		if err := m.commit(ctx, full); ctx.Err() == nil {
			m.outages.report(task{part: "commit"}, err)
		}
	}
}

// commitLast leaves what fails to the partitions' next owner.
func (m *member) commitLast(stopped []*partition) {
	lastly := func(step func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(m.ctx), lastTries)
		defer cancel()
		return persist(ctx, lastTries, func() error { return step(ctx) })
	}
	for _, p := range stopped {
		if p.replays != nil {
			_ = lastly(p.replays.removeParts)
			defer func() { _ = lastly(p.replays.trim) }()
		}
	}
	if err := lastly(func(ctx context.Context) error { return m.commit(ctx, false) }); err != nil {
		m.sub.Logger.Warn(lastCommitFailed, "error", err)
	}
}

// commit stores the watermarks that have moved, or with full all of them.
func (m *member) commit(ctx context.Context, full bool) (err error) {
	m.committing.Lock()
	defer m.committing.Unlock()
	partitions, offsets := m.owned(), map[string]map[int32]position{}
	for _, p := range partitions {
		if mark := p.watermark(); mark.Offset != unknown && (full || mark != *p.committed.Load()) {
			if offsets[p.topic] == nil {
				offsets[p.topic] = map[int32]position{}
			}
			offsets[p.topic][p.index] = mark
		}
	}
	if len(offsets) == 0 || errors.Is(context.Cause(m.ctx), errDisowned) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	ctx = kgo.PreCommitFnContext(ctx, func(req *kmsg.OffsetCommitRequest) error {
		for _, topic := range req.Topics {
			for i := range topic.Partitions {
				topic.Partitions[i].Metadata = new(m.latest.Load().stamp(topic.Topic).String())
			}
		}
		return m.checkEviction(req.MemberID)
	})
	m.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, res *kmsg.OffsetCommitResponse, sendErr error) {
		if err = sendErr; err != nil {
			return
		}
		for _, topic := range res.Topics {
			for _, p := range topic.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	})
	if err != nil {
		return fmt.Errorf("commit offsets: %w", err)
	}
	for _, p := range partitions {
		if mark, sent := offsets[p.topic][p.index]; sent {
			p.committed.Store(&mark)
		}
	}
	return nil
}
