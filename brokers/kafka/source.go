// Package kafka connects a consumer to Apache Kafka 2.2 or later.
//
// The consumer's name is its group. Records with one key run in turn and others
// side by side, also within a partition, and a partition's committed offset never
// passes unfinished work. Only committed records are read.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

// A Source reads Kafka topics for [consumer.Run]. It holds no connection itself,
// and can serve any number of consumers.
type Source struct {
	options wire.Options
	topics  []string
	err     error // what is wrong with the Config
}

var _ consumer.Source = (*Source)(nil)

// NewSource does no I/O. A mistake in config is reported when the Source is used.
func NewSource(config Config) *Source {
	options, brokersErr := config.options()
	topics, topicsErr := config.topics()
	return &Source{options: options, topics: topics, err: errors.Join(brokersErr, topicsErr)}
}

// Open implements [consumer.Source]. It makes the checks of [Source.Check], and
// creates the topics for dead letters and replays if they are missing.
func (s *Source) Open(ctx context.Context, sub consumer.Subscription) (consumer.Feed, error) {
	if s.err == nil && len(s.topics) == 0 {
		return nil, errors.New("kafka: Config.Topics is empty; name at least one topic")
	}
	if sub.Logger == nil {
		sub.Logger = slog.Default()
	}
	client := wire.NewClient(s.options)
	for _, finding := range s.inspect(ctx, client, sub, true) {
		if finding.Err != nil {
			client.Close()
			return nil, finding.Err
		}
	}
	return newFeed(ctx, client, s.topics, sub), nil
}

// Check reports whether sub could be opened, and creates nothing. It checks as
// many topics as the Config has, which may be none.
func (s *Source) Check(ctx context.Context, sub consumer.Subscription) []store.Finding {
	client := wire.NewClient(s.options)
	defer client.Close()
	return s.inspect(ctx, client, sub, false)
}

// DeadLetters opens the named consumer's dead letters, and creates nothing. It
// needs no Topics in the Config.
func (s *Source) DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error) {
	if s.err != nil {
		return nil, s.err
	}
	client := wire.NewClient(s.options)
	if _, err := locate(ctx, client, DeadLetterTopic(name)); err != nil {
		client.Close()
		if isMissing(err) {
			err = fmt.Errorf("there is no topic %q, so %w", DeadLetterTopic(name), letter.ErrNotSetUp)
		}
		return nil, fmt.Errorf("kafka: open the dead letters of consumer %q: %w", name, err)
	}
	return newDeadLetters(ctx, client, name), nil
}
