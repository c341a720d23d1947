package main

import (
	"context"
	"io"
	"time"
)

// A broker is the harness's own client, which shares no code with the consumer's.
type broker interface {
	// send returns once the broker has confirmed every payment, however long it is down.
	send(ctx context.Context, payments []payment) ([]sending, error)
	// backlog counts the messages that the consumer has not acknowledged.
	backlog(ctx context.Context) (int64, error)
	// seal ends the log with whatever the broker can hold that is not for consumers.
	seal(ctx context.Context) error
	// commits returns the committed offsets that were seen, oldest first.
	commits() []commit
	io.Closer
}

// A sending is one copy of a payment in the broker.
type sending struct {
	Ref       int
	Partition int32
	Offset    int64
}

// A commit is a partition's committed offset, seen no later than At.
type commit struct {
	Partition int32
	Offset    int64
	At        time.Time
}

const keyHeader = "Idempotency-Key"
