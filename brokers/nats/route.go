package nats

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/letter"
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
	streams, err := collect(d.box.js.StreamNames(ctx))
	if err != nil {
		return nil, err
	}
	for i, name := range streams {
		streams[i] = letter.Token(name)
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

// of returns the route of l. If its stream is gone, that is the route of the
// stream which the consumer has moved to.
func (r *routes) of(l *consumer.Letter) (string, error) {
	route := letter.Token(l.Message.Position.Stream)
	if tokens := strings.Split(l.Message.Topic, "."); l.Reason == consumer.ReasonUnreadable && len(tokens) > 1 {
		route = tokens[len(tokens)-2] // it was a replay already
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
