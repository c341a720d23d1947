package natskv

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/store"
)

// A revision is the stream sequence of an entry's message.
type driver struct {
	bucket   bucket
	js       jetstream.JetStream
	requests *requester
	clock    serverClock
	// calm reports that the latest swap had few of its writes refused.
	calm atomic.Bool
}

// writeFailure explains a failed write. Nobody answers for a bucket that was
// deleted, nor for one that is electing a leader, so it asks which.
func (d *driver) writeFailure(ctx context.Context, err error) error {
	if errors.Is(err, nats.ErrNoResponders) {
		if _, infoErr := d.info(ctx); infoErr != nil {
			return infoErr
		}
	}
	return d.bucket.explain(err)
}

// conditions is a write's header, which one batch reuses. Every write sets its
// lifetime anew, since the server keeps none from the write before.
type conditions nats.Header

func newConditions() conditions {
	return conditions{jetstream.ExpectedLastSubjSeqHeader: {""}, jetstream.MsgTTLHeader: {""}}
}

func (c conditions) set(expect store.Revision, keep time.Duration) nats.Header {
	c[jetstream.ExpectedLastSubjSeqHeader][0] = strconv.FormatUint(uint64(expect), 10)
	c[jetstream.MsgTTLHeader][0] = lifetime(keep)
	return nats.Header(c)
}

// lifetime rounds up to whole seconds, because the server would round down.
func lifetime(keep time.Duration) string {
	// The server adds a lifetime to the time in nanoseconds, which would overflow.
	const longest = 100 * 365 * 24 * time.Hour
	if keep > longest {
		return "never"
	}
	return strconv.FormatInt(int64(max(keep-1, 0)/time.Second)+1, 10) + "s"
}

// Delete writes a marker that lasts a second, since only a write can be conditional.
func (d *driver) Delete(ctx context.Context, id store.ID, revision store.Revision) error {
	replies, err := d.requests.send(ctx, 1, 1, func(_ int, request *nats.Msg) {
		request.Subject, request.Header = d.bucket.publishSubject(id), newConditions().set(revision, time.Second)
		request.Header.Set(operationHeader, operationDelete)
	})
	if err == nil {
		_, err = decodeAck(replies[0])
	}
	if err == nil || isConflict(err) {
		return nil
	}
	return d.writeFailure(ctx, err)
}

// Purge does nothing, because the server expires messages.
func (*driver) Purge(context.Context, []byte, int) (store.Purged, error) { return store.Purged{}, nil }

func (d *driver) Close() error { return d.requests.close() }
