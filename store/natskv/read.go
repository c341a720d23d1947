package natskv

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/store"
)

// readWindow is how many reads one call has in flight. They wait in a queue that
// the server shares among all its clients, and empties when it overflows.
const readWindow = 256

// Read asks the stream's leader. The key-value API's own reads go to any replica.
func (d *driver) Read(ctx context.Context, ids []store.ID) ([]store.Entry, error) {
	entries := make([]store.Entry, 0, len(ids))
	for window := range slices.Chunk(ids, readWindow) {
		now, err := d.now(ctx)
		if err != nil {
			return nil, err
		}
		subject := d.bucket.api + "STREAM.MSG.GET." + d.bucket.stream()
		replies, err := d.requests.send(ctx, len(window), 1, func(i int, request *nats.Msg) {
			request.Subject = subject
			request.Data = []byte(`{"last_by_subj":"` + d.bucket.subject(window[i]) + `"}`)
		})
		if err != nil {
			return nil, d.bucket.explain(err)
		}
		for i, message := range replies {
			entry, err := decodeEntry(window[i], message, now)
			if err != nil {
				return nil, d.bucket.explain(err)
			}
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

func decodeEntry(id store.ID, message *nats.Msg, now time.Time) (store.Entry, error) {
	reply, err := decodeReply(message)
	if codeOf(err) == jetstream.JSErrCodeMessageNotFound {
		return store.Entry{ID: id}, nil
	}
	if err == nil && reply.Message.Sequence == 0 {
		err = errStrayReply
	}
	stored := jetstream.RawStreamMsg{Sequence: reply.Message.Sequence, Data: reply.Message.Data, Time: reply.Message.Time}
	// Only a message with no data can be a marker, so no other's header is parsed.
	if err == nil && len(stored.Data) == 0 && len(reply.Message.Header) > 0 {
		stored.Header, err = nats.DecodeHeadersMsg(reply.Message.Header)
	}
	return entryOf(id, stored, now), err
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
