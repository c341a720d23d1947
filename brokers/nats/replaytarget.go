package nats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
)

// replayTargets sends each replay to the reader of the stream that it came from. A
// durable's name is unique only in its stream, so two consumers with different
// handlers may have one name, and then share a dead-letter stream.
type replayTargets struct {
	// streams names every stream that exists, as a subject does, and read those
	// among them that have a replay durable in the dead-letter stream.
	streams, read []string
}

func (d *deadLetters) findTargets(ctx context.Context) (*replayTargets, error) {
	if known := d.targets.Load(); known != nil {
		return known, nil
	}
	streams, err := d.stream.streamTokens(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := d.stream.js.Stream(ctx, d.stream.config.Name)
	if err != nil {
		return nil, err
	}
	read, err := collect(stream.ConsumerNames(ctx))
	if err != nil {
		return nil, err
	}
	found := &replayTargets{streams, slices.DeleteFunc(read, func(source string) bool { return !slices.Contains(streams, source) })}
	d.targets.Store(found)
	return found, nil
}

// streamTokens names every stream that exists, as a subject does.
func (s *letterStream) streamTokens(ctx context.Context) ([]string, error) {
	streams, err := collect(s.js.StreamNames(ctx))
	for i, name := range streams {
		streams[i] = letter.Token(name)
	}
	return streams, err
}

// checkWaitingReplays fails if replays wait for a stream that is gone. They are not moved
// unasked, since the stream may come back, and a namesake is not their handler.
func (s *letterStream) checkWaitingReplays(ctx context.Context) error {
	streams, err := s.streamTokens(ctx)
	if err != nil {
		return err
	}
	stream, err := s.js.Stream(ctx, s.config.Name)
	if err != nil {
		return err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(s.replaySubject("*", "*")))
	if err != nil {
		return err
	}
	stranded := map[string]int{}
	for subject := range info.State.Subjects {
		if source := sourceIn(subject); !slices.Contains(streams, source) {
			stranded[source]++
		}
	}
	var errs []error
	for _, source := range slices.Sorted(maps.Keys(stranded)) {
		errs = append(errs, fmt.Errorf("stream %q is gone, and replays still wait for its reader (%d): "+
			"create an empty stream of that name, and run the consumer with it as Config.Stream until they have run", source, stranded[source]))
	}
	return errors.Join(errs...)
}

// sourceIn returns the source stream in a replay's subject.
func sourceIn(subject string) string {
	tokens := strings.Split(subject, ".")
	return tokens[len(tokens)-2]
}

// of returns the stream whose reader gets l. If its own is gone, that is the
// stream which the consumer has moved to.
func (r *replayTargets) of(l *consumer.Letter) (string, error) {
	source := letter.Token(l.Message.Position.Stream)
	if l.Reason == consumer.ReasonUnreadable && strings.Contains(l.Message.Topic, ".") {
		source = sourceIn(l.Message.Topic) // it was a replay already
	}
	switch {
	case slices.Contains(r.streams, source), len(r.read) == 0:
		return source, nil
	case len(r.read) == 1:
		return r.read[0], nil
	}
	return "", fmt.Errorf("dead letter %s came from stream %q, which is gone, and its consumer's name is in use on %q: "+
		"restore the stream, or publish the message again and discard the letter", l.ID, source, r.read)
}
