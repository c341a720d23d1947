package nats

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/consumer"
)

// MessageAt reads the message at a position, and consumes nothing. It returns nil if there is none.
func (s *Source) MessageAt(ctx context.Context, position consumer.Position) (*consumer.Message, error) {
	js, err := s.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	if position.Partition != 0 || position.Offset < 1 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var stored *jetstream.RawStreamMsg
	stream, err := js.Stream(ctx, position.Stream)
	if err == nil {
		stored, err = stream.GetMsg(ctx, uint64(position.Offset))
	}
	switch {
	case isMissing(err), errors.Is(err, jetstream.ErrMsgNotFound), errors.Is(err, jetstream.ErrInvalidStreamName):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("nats: read %v: %w", position, err)
	}
	position.Time = stored.Time
	return &consumer.Message{Topic: stored.Subject, Body: stored.Data, Headers: newHeaders(stored.Header), Position: position}, nil
}
