package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	maxBatch = 4096
	// maxPullBytes stays well under the 64 MiB of backlog at which a server drops its client.
	maxPullBytes = 32 << 20
	// pullExpiry is short because a pull can't be cancelled without stranding the
	// messages in transit, so a shutdown waits for the open one to end.
	pullExpiry = 500 * time.Millisecond
	// ownerPullExpiry is shorter still, since the next owner waits for that end too.
	ownerPullExpiry = 200 * time.Millisecond
	// pullSilence is how long a pull may bring nothing before it counts as lost.
	pullSilence = pullExpiry + 2*time.Second
)

var errNoAnswer = errors.New("no answer from the server")

// A puller keeps at most one pull request open. It speaks the protocol itself,
// because package jetstream takes a stored message with no body and a Status
// header for a control frame, and never hands it over.
type puller struct {
	conn    *nats.Conn
	subject string
	limits  jetstream.ConsumerConfig

	inbox   string
	sub     *nats.Subscription
	arrived chan *nats.Msg
	pulls   uint64
	silence *time.Timer

	// byCount bounds a pull's bytes by assuming the largest message. The server's
	// own byte limit allows fuller pulls, but never passes a larger message, and
	// moves a redelivery that doesn't fit to the back of the queue.
	byCount, alwaysByCount bool
	mode                   readMode

	// next is the number that the next delivery has if none goes elsewhere.
	next    int64
	sawGap  bool
	lastGap time.Time
	// reconnects is the connection's count, when the latest pull was sent.
	reconnects uint64
}

func newPuller(b durable, start *jetstream.ConsumerInfo, mode readMode, alwaysByCount bool) (*puller, error) {
	conn := b.js.Conn()
	p := &puller{
		conn: conn, subject: apiSubject(b.js, "CONSUMER.MSG.NEXT."+b.stream.Name+"."+b.name), limits: start.Config,
		// There is room for a pull that was given up as lost to land after all.
		inbox: conn.NewInbox() + ".", arrived: make(chan *nats.Msg, 3*maxBatch),
		silence: time.NewTimer(pullSilence), byCount: true, alwaysByCount: alwaysByCount,
		mode: mode, next: int64(start.Delivered.Consumer) + 1, lastGap: time.Now(),
	}
	var err error
	if p.sub, err = conn.ChanSubscribe(p.inbox+"*", p.arrived); errors.Is(err, nats.ErrConnectionClosed) {
		return nil, errClosed
	} else if err != nil {
		return nil, fmt.Errorf("subscribe for the messages of %v: %w", b, err)
	}
	return p, nil
}

// close passes to take what arrived after its pull had failed, to be given back.
func (p *puller) close(take func(*nats.Msg, delivery)) {
	p.silence.Stop()
	_ = p.sub.Unsubscribe() // it fails only on a connection that has dropped it already
	for len(p.arrived) > 0 {
		msg := <-p.arrived
		if d, stored := parseDelivery(msg.Reply); stored {
			take(msg, d)
		}
	}
}

// request returns a pull within the engine's room and the durable's limits.
// maxBytes is zero when only the count bounds it.
func (p *puller) request(messages, bytes int) (body []byte, batch, maxBytes int) {
	batch = min(messages, maxBatch, cmp.Or(p.limits.MaxRequestBatch, maxBatch))
	bytes = min(bytes, maxPullBytes, cmp.Or(p.limits.MaxRequestMaxBytes, bytes))
	if p.byCount || p.alwaysByCount {
		batch, bytes = min(batch, max(1, bytes/int(max(1, p.conn.MaxPayload())))), 0
	}
	expiry := min(pullExpiry, cmp.Or(p.limits.MaxRequestExpires/2, pullExpiry))
	if p.mode != shared {
		expiry = min(expiry, ownerPullExpiry)
	}
	return fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, batch, bytes, expiry), batch, bytes
}

// pull asks for messages and passes each to take as it arrives. When ctx ends it
// calls onStop, and still takes the rest, so that they can be given back.
func (p *puller) pull(ctx context.Context, messages, bytes int, take func(*nats.Msg, delivery), onStop func()) error {
	p.pulls, p.reconnects = p.pulls+1, p.conn.Stats().Reconnects
	reply := p.inbox + strconv.FormatUint(p.pulls, 36)
	body, expected, bytesLeft := p.request(messages, bytes)
	if err := p.conn.PublishRequest(p.subject, reply, body); err != nil {
		return err
	}

	stop, expectedEarlier, tooLarge := ctx.Done(), expected, false
	p.silence.Reset(pullSilence)
	for expected > 0 {
		var msg *nats.Msg
		select {
		case msg = <-p.arrived:
		case <-stop:
			stop = nil
			onStop()
			continue
		case <-p.silence.C:
			if expected == expectedEarlier && len(p.arrived) == 0 {
				return errNoAnswer
			}
			expectedEarlier = expected
			p.silence.Reset(pullSilence)
			continue
		}

		if d, stored := parseDelivery(msg.Reply); stored {
			expected--
			if d.number != p.next {
				p.sawGap, p.lastGap = true, time.Now()
			}
			p.next = d.number + 1
			// A reader that keeps order sorts its redeliveries itself.
			p.byCount = tooLarge || d.count > 1 && p.mode != inOrder
			// The server says nothing when it ends a pull whose bytes are met exactly.
			if bytesLeft -= msg.Size(); bytesLeft == 0 {
				expected = 0
			}
			take(msg, d)
		} else if msg.Subject == reply {
			// In a cluster, the end of a pull can overtake its last messages.
			unsent, err := strconv.Atoi(msg.Header.Get("Nats-Pending-Messages"))
			status, why := msg.Header.Get("Status"), msg.Header.Get("Description")
			tooLarge = strings.Contains(why, "Exceeds MaxBytes")
			if err != nil || status != "408" && why != "Batch Completed" && !tooLarge {
				return fmt.Errorf("the server answered %s %s", status, cmp.Or(why, "No Responders"))
			}
			expected -= unsent
			p.byCount = p.byCount || tooLarge
		}
	}
	return nil
}
