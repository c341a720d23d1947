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

// routes sends each replay to the reader of the stream that it came from. A
// durable's name is unique only in its stream, so two consumers with different
// handlers may have one name, and then share a box.
type routes struct {
	// streams has the route of every stream that exists, and read those among
	// them that have a replay durable in the box.
	streams, read []string
}

func (d *deadLetters) findRoutes(ctx context.Context) (*routes, error) {
	if known := d.routes.Load(); known != nil {
		return known, nil
	}
	streams, err := d.box.streamRoutes(ctx)
	if err != nil {
		return nil, err
	}
	box, err := d.box.js.Stream(ctx, d.box.config.Name)
	if err != nil {
		return nil, err
	}
	read, err := collect(box.ConsumerNames(ctx))
	if err != nil {
		return nil, err
	}
	found := &routes{streams, slices.DeleteFunc(read, func(route string) bool { return !slices.Contains(streams, route) })}
	d.routes.Store(found)
	return found, nil
}

// streamRoutes returns the route of every stream that exists.
func (b *box) streamRoutes(ctx context.Context) ([]string, error) {
	streams, err := collect(b.js.StreamNames(ctx))
	for i, name := range streams {
		streams[i] = letter.Token(name)
	}
	return streams, err
}

// checkRoutes fails if replays wait for a stream that is gone. They are not moved
// unasked, since the stream may come back, and a namesake is not their handler.
func (b *box) checkRoutes(ctx context.Context) error {
	streams, err := b.streamRoutes(ctx)
	if err != nil {
		return err
	}
	stream, err := b.js.Stream(ctx, b.config.Name)
	if err != nil {
		return err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(b.replaySubject("*", "*")))
	if err != nil {
		return err
	}
	stranded := map[string]int{}
	for subject := range info.State.Subjects {
		if route := routeIn(subject); !slices.Contains(streams, route) {
			stranded[route]++
		}
	}
	var errs []error
	for _, route := range slices.Sorted(maps.Keys(stranded)) {
		errs = append(errs, fmt.Errorf("stream %q is gone, and replays still wait for its reader (%d): "+
			"create an empty stream of that name, and run the consumer with it as Config.Stream until they have run", route, stranded[route]))
	}
	return errors.Join(errs...)
}

// routeIn returns the route in a replay's subject.
func routeIn(subject string) string {
	tokens := strings.Split(subject, ".")
	return tokens[len(tokens)-2]
}

// of returns the route of l. If its stream is gone, that is the route of the
// stream which the consumer has moved to.
func (r *routes) of(l *consumer.Letter) (string, error) {
	route := letter.Token(l.Message.Position.Stream)
	if l.Reason == consumer.ReasonUnreadable && strings.Contains(l.Message.Topic, ".") {
		route = routeIn(l.Message.Topic) // it was a replay already
	}
	switch {
	case slices.Contains(r.streams, route), len(r.read) == 0:
		return route, nil
	case len(r.read) == 1:
		return r.read[0], nil
	}
	return "", fmt.Errorf("dead letter %s came from stream %q, which is gone, and its consumer's name is in use on %q: "+
		"restore the stream, or publish the message again and discard the letter", l.ID, route, r.read)
}
