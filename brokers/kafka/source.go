// Package kafka connects a consumer to Apache Kafka, through franz-go or through a
// kafka-go Reader of your own.
//
// The consumer's name is its group. Records with one key run in turn and others
// side by side, also within a partition, and a partition's committed offset never
// passes unfinished work. [NewSource] reads only committed records.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

var errNoMatch = errors.New("no topic's whole name matches Config.TopicPattern; create one, or correct the pattern")

// A Source reads Kafka topics for [consumer.Run]. It holds no connection itself,
// and can serve any number of consumers.
type Source struct {
	config  Config
	options []kgo.Opt
	topics  []string
	pattern *regexp.Regexp
	err     error // what is wrong with the Config
}

var _ consumer.Source = (*Source)(nil)

// NewSource does no I/O. A mistake in config is reported when the Source is used.
func NewSource(config Config) *Source {
	options, optionsErr := config.clientOptions()
	topics, topicsErr := config.topics()
	pattern, patternErr := config.pattern()
	s := &Source{config, options, topics, pattern, errors.Join(optionsErr, topicsErr, patternErr)}
	if config.Start.at.After(time.Now()) {
		s.err = errors.Join(s.err, errors.New("kafka: Config.Start is in the future"))
	}
	return s
}

func (s *Source) connect() (*cluster, error) {
	if s.err != nil {
		return nil, s.err
	}
	return newCluster(s.options)
}

// matchTopics returns the topics that the Config names, and those that match its pattern now.
func (s *Source) matchTopics(ctx context.Context, c *cluster) ([]string, error) {
	if s.pattern == nil {
		return s.topics, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	all, err := c.admin.ListTopics(ctx)
	matching := slices.DeleteFunc(all.Names(), func(name string) bool {
		return !s.pattern.MatchString(name) || slices.Contains(s.topics, name) || strings.HasSuffix(name, deadSuffix) || strings.HasSuffix(name, replaySuffix)
	})
	return slices.Concat(s.topics, matching), err
}

// Open implements [consumer.Source]. It makes the checks of [Source.Check], and
// creates the topics for dead letters and replays if they are missing.
func (s *Source) Open(ctx context.Context, sub consumer.Subscription) (consumer.Feed, error) {
	f, err := s.open(ctx, sub, sub.Name)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (s *Source) open(ctx context.Context, sub consumer.Subscription, group string) (*feed, error) {
	if s.err == nil && len(s.topics) == 0 && s.pattern == nil {
		return nil, errors.New("kafka: Config.Topics is empty; name at least one topic")
	}
	if s.config.Start.latest && sub.Store == nil {
		return nil, errors.New("kafka: Latest needs Subscription.Store, to keep where the group began")
	}
	c, err := s.connect()
	if err != nil {
		return nil, err
	}
	sub.Logger, sub.Lease, sub.MaxBytes = cmp.Or(sub.Logger, slog.Default()), cmp.Or(sub.Lease, store.DefaultLease), cmp.Or(sub.MaxBytes, maxReadAhead)
	f := &feed{Source: s, cluster: c, sub: sub, group: group, topicIDs: map[string]topicID{}}
	topics, findings := s.inspect(ctx, c, sub, group, true)
	if err = firstFailure(findings); err == nil && sub.DeadLetters {
		f.letters, f.replayTopic = &letterTopic{c.openLog(ctx, DeadLetterTopic(sub.Name))}, ReplayTopic(sub.Name)
	}
	if err == nil && s.config.Start.latest {
		if err = persist(ctx, sub.Lease+requestTimeout, func() error { return f.rememberLatest(ctx, topics) }); err != nil {
			err = fmt.Errorf("kafka: start group %q at the latest offsets: %w", group, err)
		}
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.info = consumer.FeedInfo{System: "kafka", OrderBy: byRecordKey}
	f.info.Horizon, f.info.HorizonReason = s.horizon(ctx, c)
	return f, nil
}

// Check reports whether sub could be opened, and creates nothing. It checks as
// many topics as the Config has, which may be none.
func (s *Source) Check(ctx context.Context, sub consumer.Subscription) []store.Finding {
	return s.check(ctx, sub, sub.Name)
}

func (s *Source) check(ctx context.Context, sub consumer.Subscription, group string) []store.Finding {
	c, err := s.connect()
	if err != nil {
		return []store.Finding{{Check: "configuration", Err: err}}
	}
	defer c.client.Close()
	_, findings := s.inspect(ctx, c, sub, group, false)
	return findings
}

// DeadLetters opens the named consumer's dead letters, and creates nothing. It
// needs no Topics in the Config.
func (s *Source) DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error) {
	c, err := s.connect()
	if err != nil {
		return nil, err
	}
	if _, err = c.firstLayout(ctx, DeadLetterTopic(name)); err == nil {
		_, err = c.locate(ctx, DeadLetterTopic(name), spreadPatience)
	}
	if err != nil {
		c.client.Close()
		if isMissing(err) {
			err = fmt.Errorf("there is no topic %q, so %w", DeadLetterTopic(name), letter.ErrNotSetUp)
		}
		return nil, fmt.Errorf("kafka: open the dead letters of consumer %q: %w", name, err)
	}
	return &deadLetters{
		letters: &letterTopic{c.openLog(ctx, DeadLetterTopic(name))}, replays: c.openLog(ctx, ReplayTopic(name)),
		parts: map[string][]letter.Part{},
	}, nil
}
