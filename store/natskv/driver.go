package natskv

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/internal/natsconn"
	"github.com/semel-go/semel/store"
)

// replyTimeout bounds the wait for a reply. The server sends none for a request
// that was lost in an election.
const replyTimeout = 5 * time.Second

// A driver's revisions are the stream sequences of the entries' messages.
type driver struct {
	bucket bucket
	js     jetstream.JetStream
	clock  serverClock
	// stopWatch ends the watch on the connection, and waits for that.
	stopWatch func()
}

func startDriver(js jetstream.JetStream, b bucket, lease time.Duration) *driver {
	var watch sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	watch.Go(func() { natsconn.Watch(ctx, js.Conn(), lease) })
	return &driver{bucket: b, js: js, stopWatch: func() { cancel(); watch.Wait() }}
}

// checkConnection fails during a reconnect, when the client would buffer
// requests and send them after their callers have given up.
func (d *driver) checkConnection(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return d.bucket.explain(err)
	}
	if d.js.Conn().IsReconnecting() {
		return d.bucket.explain(nats.ErrDisconnected)
	}
	return nil
}

// explain looks for the cause of a failed request where the error alone doesn't give it.
func (d *driver) explain(ctx context.Context, err error) error {
	switch last := d.js.Conn().LastError(); {
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		// Nobody answers for a bucket that was deleted, nor for one that is electing a leader.
		if _, infoErr := d.info(ctx); infoErr != nil {
			return infoErr
		}
	case codeOf(err) == 0 && errors.Is(last, nats.ErrPermissionViolation):
		// The server tells the connection of a missing permission, and the request times out.
		err = fmt.Errorf("%w, after %w", err, last)
	}
	return d.bucket.explain(err)
}

// Purge does nothing, because the server expires messages.
func (*driver) Purge(context.Context, []byte, int) (store.Purged, error) { return store.Purged{}, nil }

func (d *driver) Close() error {
	d.stopWatch()
	d.js.CleanupPublisher()
	return nil
}
