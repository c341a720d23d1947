package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/semel-go/semel/internal/backoff"
)

const patternEvery, backlogEvery = 10 * time.Second, 3 * time.Second

// A publishedLayout is the one that a member's partitions go by, until outdated is closed.
type publishedLayout struct {
	*layout
	outdated chan struct{}
}

// watchLayout keeps the partitions pointed at their leaders, and subscribes to new
// topics that match the pattern.
func (m *member) watchLayout(topics []string) {
	defer m.outages.report(task{part: "fetch"}, nil)
	for matched := time.Now(); backoff.Sleep(m.ctx, 20*time.Millisecond); {
		select {
		case <-m.refresh:
		case <-time.After(layoutEvery):
		case <-m.ctx.Done():
			return
		}
		var matching []string
		if m.pattern != nil && time.Since(matched) > patternEvery {
			matched = time.Now()
			matching, _ = m.matchTopics(m.ctx, m.cluster) // the layout fails for the same causes
			matching = slices.DeleteFunc(matching, func(topic string) bool { return slices.Contains(topics, topic) })
		}
		l, err := m.cluster.layout(m.ctx, slices.Concat(topics, matching)...)
		if m.ctx.Err() != nil {
			return
		}
		if m.outages.report(task{part: "fetch"}, err); err != nil {
			continue
		}
		if err := m.publish(l, topics); err != nil {
			m.end(err)
			return
		}
		for _, topic := range matching {
			if l.check(topic) == nil {
				topics = append(slices.Clip(topics), topic)
				m.client.AddConsumeTopics(topic)
			}
		}
	}
}

// publish fails if a topic is gone or replaced, as the offsets would be wrong in a new one of its name.
func (m *member) publish(l *layout, topics []string) error {
	for _, name := range topics {
		if err := l.check(name); isMissing(err) {
			return fmt.Errorf("%w: %w", errDisowned, err)
		}
	}
	if m.noteTopicIDs(l) {
		return fmt.Errorf("%w: a topic was replaced", errDisowned)
	}
	close(m.latest.Swap(&publishedLayout{l, make(chan struct{})}).outdated)
	return nil
}

// noteTopicIDs reports the topics that were replaced since the last layout, and fills
// in the IDs that l lacks, so that a broker that doesn't tell changes no stamp.
func (f *feed) noteTopicIDs(l *layout) (replaced bool) {
	for name, topic := range l.topics {
		if differ(topic.id, f.topicIDs[name]) {
			replaced = true
			f.in.Lost(1, fmt.Errorf("kafka: topic %q was deleted and created again, with any records that were not yet read; "+
				"reading the new one from its start", name))
		}
		topic.id = cmp.Or(topic.id, f.topicIDs[name])
		l.topics[name], f.topicIDs[name] = topic, topic.id
	}
	return replaced
}

// watchBacklog asks for the partitions' ends, as a stuck one isn't fetched.
func (m *member) watchBacklog() {
	for backoff.Sleep(m.ctx, backlogEvery) {
		var topics []string
		for _, p := range m.owned() {
			if !slices.Contains(topics, p.topic) {
				topics = append(topics, p.topic)
			}
		}
		var ends kadm.ListedOffsets
		if len(topics) > 0 {
			ctx, cancel := context.WithTimeout(m.ctx, backlogEvery)
			ends, _ = m.cluster.admin.ListCommittedOffsets(ctx, topics...) // an end that is missing stays as it was
			cancel()
		}
		var backlog int64
		for _, p := range m.owned() {
			if end, listed := ends.Lookup(p.topic, p.index); listed && end.Err == nil {
				p.end.Store(end.Offset)
			}
			backlog += p.backlog()
		}
		if m.group != m.replayTopic { // beside a Reader, which reports its own
			m.in.Backlog(backlog)
		}
	}
}
