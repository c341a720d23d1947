package natskv

import (
	"context"
	"errors"
	"strconv"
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
}

// A replicated bucket refuses a write while a rival's is in flight, and the
// rival's can't be read until it has landed. Swap waits that long for it.
const (
	firstRivalPause = time.Millisecond
	lastRivalPause  = time.Second
)

var errRivalInFlight = errors.New("natskv: another write to the record is still being replicated")

func (d *driver) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	outcomes := make([]store.Swapped, len(writes))
	open := make([]int, len(writes))
	for i := range open {
		open[i] = i
	}
	for pause := firstRivalPause; ; pause *= 2 {
		refused, err := d.write(ctx, writes, outcomes, open)
		if err == nil {
			open, err = d.readRefused(ctx, writes, outcomes, refused)
		}
		if err != nil {
			return nil, err
		}
		if len(open) == 0 || pause > lastRivalPause {
			return outcomes, nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, d.bucket.explain(ctx.Err())
		}
	}
}

// write publishes the writes at those indexes, and returns the ones whose
// revision didn't match.
func (d *driver) write(ctx context.Context, writes []store.Write, outcomes []store.Swapped, indexes []int) ([]int, error) {
	conditions := newConditions()
	replies, err := d.requests.send(ctx, len(indexes), func(i int, request *nats.Msg) {
		w := &writes[indexes[i]]
		request.Subject, request.Data = d.bucket.publishSubject(w.ID), w.Data
		request.Header = conditions.set(w.Expect, w.Keep)
	})
	if err != nil {
		return nil, d.bucket.explain(err)
	}

	var refused []int
	for i, message := range replies {
		revision, err := decodeAck(message)
		switch {
		case err == nil:
			outcomes[indexes[i]] = store.Swapped{Written: true, Entry: store.Entry{Revision: revision}}
		case isConflict(err):
			refused = append(refused, indexes[i])
		default:
			if err = d.writeFailure(ctx, err); !errors.Is(err, store.ErrFull) {
				return nil, err
			}
			outcomes[indexes[i]].Err = err
		}
	}
	return refused, nil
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

// readRefused fills in what is stored instead, and returns the writes for which
// that is still what they expected.
func (d *driver) readRefused(ctx context.Context, writes []store.Write, outcomes []store.Swapped, refused []int) ([]int, error) {
	ids := make([]store.ID, len(refused))
	for i, index := range refused {
		ids[i] = writes[index].ID
	}
	entries, err := d.Read(ctx, ids)
	var unsettled []int
	for i, entry := range entries {
		index := refused[i]
		outcomes[index] = store.Swapped{Entry: entry}
		if entry.Revision == writes[index].Expect {
			outcomes[index].Err = errRivalInFlight
			unsettled = append(unsettled, index)
		}
	}
	return unsettled, err
}

func isConflict(err error) bool {
	code := codeOf(err)
	return code == jetstream.JSErrCodeStreamWrongLastSequence || code == jetstream.JSErrCodeStreamWrongLastSequenceConstant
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
	replies, err := d.requests.send(ctx, 1, func(_ int, request *nats.Msg) {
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
