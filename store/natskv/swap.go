package natskv

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/store"
)

// A replicated bucket refuses a write while a rival's is in flight, and the
// rival's can't be read until it has landed. Swap tries for about two seconds.
const swapTries = 10

var errRivalInFlight = errors.New("natskv: another write to the record is still being replicated")

func (d *driver) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	outcomes, undecided := make([]store.Swapped, len(writes)), make([]int, len(writes))
	for i := range undecided {
		undecided[i] = i
	}
	for tries := 1; ; tries++ {
		refused, err := d.write(ctx, writes, undecided, outcomes)
		if err == nil {
			undecided, err = d.readRefused(ctx, writes, refused, outcomes)
		}
		switch {
		case err != nil:
			return nil, err
		case len(undecided) == 0 || tries == swapTries:
			return outcomes, nil
		case !backoff.Sleep(ctx, backoff.After(tries)):
			return nil, d.bucket.explain(ctx.Err())
		}
	}
}

// write sends the writes at those indexes together. It returns the indexes that the
// server refused as conflicts, and fills in the outcomes of the others.
func (d *driver) write(ctx context.Context, writes []store.Write, indexes []int, outcomes []store.Swapped) (refused []int, err error) {
	if err := d.checkConnection(ctx); err != nil {
		return nil, err
	}
	acks := make([]jetstream.PubAckFuture, len(indexes))
	for n, i := range indexes {
		if acks[n], err = d.js.PublishMsgAsync(d.message(writes[i]), jetstream.WithRetryAttempts(0)); err != nil {
			return nil, d.explain(ctx, err)
		}
	}
	for n, i := range indexes {
		select {
		case ack := <-acks[n].Ok():
			outcomes[i] = store.Swapped{Written: true, Entry: store.Entry{Revision: store.Revision(ack.Sequence)}}
		case err := <-acks[n].Err():
			if isConflict(err) {
				refused = append(refused, i)
			} else if outcomes[i].Err = d.explain(ctx, err); !errors.Is(outcomes[i].Err, store.ErrFull) {
				return nil, outcomes[i].Err
			}
		case <-ctx.Done():
			return nil, d.bucket.explain(ctx.Err())
		}
	}
	return refused, nil
}

// readRefused finds out what is stored instead of the refused writes. It returns
// those for which that is still what they expected.
func (d *driver) readRefused(ctx context.Context, writes []store.Write, refused []int, outcomes []store.Swapped) (undecided []int, err error) {
	ids := make([]store.ID, len(refused))
	for n, i := range refused {
		ids[n] = writes[i].ID
	}
	entries, err := d.Read(ctx, ids)
	if err != nil {
		return nil, err
	}
	for n, i := range refused {
		if outcomes[i] = (store.Swapped{Entry: entries[n]}); entries[n].Revision == writes[i].Expect {
			outcomes[i].Err, undecided = errRivalInFlight, append(undecided, i)
		}
	}
	return undecided, nil
}

// Delete writes a marker that lasts a second, since only a write can be conditional.
func (d *driver) Delete(ctx context.Context, id store.ID, revision store.Revision) error {
	marker := d.message(store.Write{ID: id, Expect: revision, Keep: time.Second})
	marker.Header.Set(operationHeader, operationDelete)
	call, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	if _, err := d.js.PublishMsg(call, marker); err != nil && !isConflict(err) {
		return d.explain(ctx, err)
	}
	return nil
}

// message sets the lifetime on every write, since the server keeps none from the write before.
func (d *driver) message(w store.Write) *nats.Msg {
	return &nats.Msg{Subject: d.bucket.publishSubject(w.ID), Data: w.Data, Header: nats.Header{
		jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(uint64(w.Expect), 10)},
		jetstream.MsgTTLHeader:              {lifetime(w.Keep)},
	}}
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

func isConflict(err error) bool {
	code := codeOf(err)
	return code == jetstream.JSErrCodeStreamWrongLastSequence || code == jetstream.JSErrCodeStreamWrongLastSequenceConstant
}
