package nats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/backoff"
)

// A replay goes to the reader of the stream that its message came from. A durable's name
// is unique only in its stream, so two consumers with different handlers may have one
// name, and then share a dead-letter stream. This file tells such a namesake from a
// consumer that has moved. A source is a stream's name as it stands in a subject.

// A readerState says what has become of the consumer on one source.
type readerState int

const (
	reading readerState = iota
	// idle is a consumer that has a durable on the source, and isn't running there.
	idle
	// left is a consumer whose durable is deleted, or whose stream is.
	left
)

func (s *letterStream) readerOf(ctx context.Context, source string) (readerState, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	streams, err := collect(s.js.StreamNames(ctx))
	at := slices.IndexFunc(streams, func(name string) bool { return letter.Token(name) == source })
	if err != nil || at < 0 {
		return left, err
	}
	durables, err := durablesOn(ctx, s.js, streams[at])
	if err != nil || len(shardCounts(durables, durableName(s.consumer))) == 0 {
		return left, err
	}
	// A reader has no pull open for a moment after each one.
	for range 5 {
		replays, err := s.js.Consumer(ctx, s.config.Name, source)
		if errors.Is(err, jetstream.ErrConsumerNotFound) {
			break
		} else if err != nil || replays.CachedInfo().NumWaiting > 0 || replays.CachedInfo().NumAckPending > 0 {
			return reading, err
		}
		backoff.Sleep(ctx, 50*time.Millisecond)
	}
	return idle, nil
}

func (s *letterStream) idleCure(source string) string {
	return fmt.Sprintf("start the consumer there, or if it has left that stream, delete its durables: nats consumer rm %s %s", source, durableName(s.consumer))
}

// targetFor returns the source whose reader gets the replays of a source. That is the
// same one, unless the consumer has moved.
func (s *letterStream) targetFor(ctx context.Context, source string) (string, error) {
	others, err := durablesOn(ctx, s.js, s.config.Name)
	if others = slices.DeleteFunc(others, func(other string) bool { return other == source }); err != nil || len(others) == 0 {
		return source, err
	}
	own, err := s.readerOf(ctx, source)
	if err != nil || own == reading {
		return source, err
	}
	var present []string
	for _, other := range slices.Sorted(slices.Values(others)) {
		switch state, err := s.readerOf(ctx, other); {
		case err != nil:
			return "", err
		case own == idle && state == reading:
			return "", fmt.Errorf("it came from stream %q, where nobody would read it, while the consumer runs on %q: %s", source, other, s.idleCure(source))
		case own == left && state != left:
			present = append(present, other)
		}
	}
	if len(present) > 1 {
		return "", fmt.Errorf("it came from stream %q, which the consumer has left, and that name is in use on %q: "+
			"restore the stream, or publish the message again and discard the letter", source, present)
	}
	return append(present, source)[0], nil
}

// sourceOf returns the source that l came from.
func sourceOf(l *consumer.Letter) string {
	if l.Reason == consumer.ReasonUnreadable && strings.Contains(l.Message.Topic, ".") {
		return sourceIn(l.Message.Topic) // it was a replay already
	}
	return letter.Token(l.Message.Position.Stream)
}

// sourceIn returns the source in a replay's subject.
func sourceIn(subject string) string {
	tokens := strings.Split(subject, ".")
	return tokens[len(tokens)-2]
}

// checkUnreadReplays fails if replays wait for a source other than this stream, and
// nobody reads them. It also returns those of the sources that the consumer has left.
func (s *letterStream) checkUnreadReplays(ctx context.Context, stream string) (abandoned []string, err error) {
	letters, err := s.js.Stream(ctx, s.config.Name)
	if err != nil {
		return nil, err
	}
	info, err := letters.Info(ctx, jetstream.WithSubjectFilter(s.replaySubject("*", "*")))
	if err != nil {
		return nil, err
	}
	waiting := map[string]int{}
	for subject := range info.State.Subjects {
		waiting[sourceIn(subject)]++
	}
	delete(waiting, letter.Token(stream))

	var errs []error
	for _, source := range slices.Sorted(maps.Keys(waiting)) {
		switch state, err := s.readerOf(ctx, source); {
		case err != nil:
			errs = append(errs, fmt.Errorf("look for the reader of the replays of stream %q: %w", source, err))
		case state == left:
			abandoned = append(abandoned, source)
			errs = append(errs, fmt.Errorf("the consumer's durable or stream %q is gone, and replays still wait for its reader (%d): "+
				"start the consumer on its new stream, which makes them dead letters again", source, waiting[source]))
		case state == idle && stream != "":
			errs = append(errs, fmt.Errorf("replays wait for the reader of stream %q, which isn't running (%d): %s", source, waiting[source], s.idleCure(source)))
		}
	}
	return abandoned, errors.Join(errs...)
}

// watchUnreadReplays makes dead letters of the replays that nobody will read, and warns of
// those that nobody reads now. It runs none, since its handler may be a namesake's.
func (f *feed) watchUnreadReplays(ctx context.Context) {
	for ok := true; ok; ok = backoff.Sleep(ctx, time.Minute) {
		abandoned, err := f.letters.checkUnreadReplays(ctx, f.stream.Name)
		for _, source := range abandoned {
			err = errors.Join(err, f.takeBackReplays(ctx, source))
		}
		if err != nil && ctx.Err() == nil && f.js.Conn().IsConnected() {
			f.sub.Logger.WarnContext(ctx, "semel: replays may be waiting unread", "error", err)
		}
	}
}

func (f *feed) takeBackReplays(ctx context.Context, source string) error {
	b, err := f.letters.replayDurable(source).bind(ctx, f.sub)
	if err != nil {
		return err
	}
	replays, err := f.js.Consumer(ctx, b.stream.Name, b.name)
	if err != nil {
		return err
	}
	for {
		msg, err := replays.Next(jetstream.FetchMaxWait(pullExpiry))
		if errors.Is(err, nats.ErrTimeout) {
			return nil
		} else if err != nil {
			return err
		}
		// The record of an unreadable letter is replayed as it is, with its parts and its new key.
		err = f.Put(ctx, &consumer.Letter{
			ID: msg.Subject()[strings.LastIndex(msg.Subject(), ".")+1:], Consumer: f.sub.Name, Time: time.Now(),
			Message: consumer.Message{Topic: msg.Subject(), Body: msg.Data()}, Reason: consumer.ReasonUnreadable,
			Error: fmt.Sprintf("its replay waited on stream %q, which the consumer has left: replay it again", source),
		})
		if err == nil {
			err = msg.DoubleAck(ctx)
		}
		if err != nil {
			return err
		}
	}
}
