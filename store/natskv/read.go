package natskv

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/store"
)

// readsAtOnce is how many reads one call has in flight. They wait in a queue that
// the server shares among all its clients, and empties when it overflows.
const readsAtOnce = 256

// The header and value with which the key-value API marks a deleted key.
const (
	operationHeader = "KV-Operation"
	operationDelete = "DEL"
)

var errStrayReply = errors.New("something other than JetStream answers on the bucket's subjects")

// Read asks the stream's leader. Package jetstream's own reads go to any replica.
func (d *driver) Read(ctx context.Context, ids []store.ID) ([]store.Entry, error) {
	entries := make([]store.Entry, len(ids))
	if len(ids) == 0 {
		return entries, nil
	}
	if err := d.checkConnection(ctx); err != nil {
		return nil, err
	}
	now, err := d.now(ctx)
	if err != nil {
		return nil, err
	}
	reads, running := errgroup.WithContext(ctx)
	reads.SetLimit(readsAtOnce)
	for i, id := range ids {
		reads.Go(func() error {
			call, cancel := context.WithTimeout(running, replyTimeout)
			defer cancel()
			request := []byte(`{"last_by_subj":"` + d.bucket.subject(id) + `"}`)
			reply, err := d.js.Conn().RequestWithContext(call, d.bucket.api+"STREAM.MSG.GET."+d.bucket.stream(), request)
			if err == nil {
				entries[i], err = decodeEntry(id, reply.Data, now)
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, d.explain(ctx, err)
	}
	return entries, nil
}

func decodeEntry(id store.ID, data []byte, now time.Time) (entry store.Entry, err error) {
	var reply struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Sequence uint64    `json:"seq"`
			Header   []byte    `json:"hdrs"`
			Data     []byte    `json:"data"`
			Time     time.Time `json:"time"`
		} `json:"message"`
	}
	switch {
	case json.Unmarshal(data, &reply) != nil, reply.Error == nil && reply.Message.Sequence == 0:
		return entry, errStrayReply
	case reply.Error != nil && reply.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
		return store.Entry{ID: id}, nil
	case reply.Error != nil:
		return entry, reply.Error
	}
	stored := jetstream.RawStreamMsg{Sequence: reply.Message.Sequence, Data: reply.Message.Data, Time: reply.Message.Time}
	// Only a message with no data can be a marker, so no other's header is parsed.
	if len(stored.Data) == 0 && len(reply.Message.Header) > 0 {
		stored.Header, err = nats.DecodeHeadersMsg(reply.Message.Header)
	}
	return entryOf(id, stored, now), err
}

// isMarker reports whether a stored message stands for a deleted or expired key.
func isMarker(header nats.Header) bool {
	return header.Get(operationHeader) != "" || header.Get(jetstream.MarkerReasonHeader) != ""
}

func entryOf(id store.ID, stored jetstream.RawStreamMsg, now time.Time) store.Entry {
	entry := store.Entry{ID: id, Revision: store.Revision(stored.Sequence)}
	if !isMarker(stored.Header) {
		entry.Found, entry.Data, entry.Age = true, stored.Data, max(now.Sub(stored.Time), 0)
	}
	return entry
}

// A serverClock follows the server's clock, which stamps the writes. Between
// readings it adds the time that has passed here, so it is never ahead.
type serverClock struct {
	mu      sync.Mutex
	reading time.Time
	arrived time.Time
}

// clockLife is how long a reading serves. A new leader brings another clock.
const clockLife = time.Second

func (d *driver) now(ctx context.Context) (time.Time, error) {
	c := &d.clock
	c.mu.Lock()
	reading, passed := c.reading, time.Since(c.arrived)
	c.mu.Unlock()
	if passed < clockLife {
		return reading.Add(passed), nil
	}

	info, err := d.info(ctx)
	if err != nil {
		return time.Time{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reading, c.arrived = info.TimeStamp, time.Now()
	return c.reading, nil
}

func (d *driver) info(ctx context.Context) (*jetstream.StreamInfo, error) {
	stream, err := d.stream(ctx)
	if err != nil {
		return nil, err
	}
	return stream.CachedInfo(), nil
}

func (d *driver) stream(ctx context.Context) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	stream, err := d.js.Stream(ctx, d.bucket.stream())
	if err != nil {
		return nil, d.bucket.explain(err)
	}
	return stream, nil
}
