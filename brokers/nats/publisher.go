package nats

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/internal/optional"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// NewPublisher returns a publisher for an outbox's relay. An event's Topic is its subject, which
// a stream must hold, and its key is also its Nats-Msg-Id. It creates no stream.
//
// The connection stays the caller's to close; make it with nats.MaxReconnects(-1). Of a Config,
// if one is given, only Domain counts.
func NewPublisher(conn *nats.Conn, config ...Config) outbox.Publisher {
	c, err := optional.One(config)
	return publisher{conn: conn, domain: c.Domain, err: err}
}

type publisher struct {
	conn   *nats.Conn
	domain string
	err    error
}

func (p publisher) Open(context.Context) (outbox.Connection, error) {
	switch {
	case p.err != nil:
		return nil, fmt.Errorf("nats: %w", p.err)
	case p.conn == nil:
		return nil, errors.New("nats: the connection is nil: pass one from nats.Connect")
	case p.conn.IsClosed():
		return nil, fmt.Errorf("nats: %w", errClosed)
	}
	js, err := jetstream.New(p.conn)
	if p.domain != "" {
		js, err = jetstream.NewWithDomain(p.conn, p.domain)
	}
	if err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	return publishing{js}, nil
}

// A publishing is an outbox.Connection. It reads the acknowledgements itself: the client's
// asynchronous publish keeps a timer for each message and decodes each reply, which a relay can't afford.
type publishing struct{ js jetstream.JetStream }

// A publishReply is the server's answer to one event, or the lack of one.
type publishReply struct {
	index int
	err   error
	// duplicate is set if the stream has dropped the event as one.
	duplicate *jetstream.PubAck
}

func (c publishing) Publish(ctx context.Context, events []outbox.Event, report func(int, error)) error {
	switch conn := c.js.Conn(); {
	case conn.IsClosed():
		return fmt.Errorf("%w: nats: %w", store.ErrUnusable, errClosed)
	case !conn.IsConnected(): // The client would pile each try up for the server's return.
		return nats.ErrDisconnected
	}
	// The replies that need a further request wait until the plain ones are reported.
	var unclear []publishReply
	err := exchangeEvents(ctx, c.js.Conn(), events, func(reply publishReply) {
		if reply.err == nil && reply.duplicate == nil {
			report(reply.index, nil)
		} else {
			unclear = append(unclear, reply)
		}
	})
	if err != nil {
		return err
	}
	inquiry := publishInquiry{js: c.js, unheld: map[string]bool{}, streams: map[string]jetstream.Stream{}}
	for _, reply := range unclear {
		if event := &events[reply.index]; reply.err == nil {
			report(reply.index, inquiry.checkDuplicate(ctx, event, reply.duplicate))
		} else {
			report(reply.index, inquiry.explain(ctx, event.Topic, reply.err))
		}
	}
	return nil
}

func (publishing) Close() error { return nil }

// A publishInquiry asks the server what lies behind the replies to one call of Publish. After one
// request that goes unanswered it makes no more.
type publishInquiry struct {
	js         jetstream.JetStream
	unheld     map[string]bool
	streams    map[string]jetstream.Stream
	unanswered bool
}

// ask returns the server's refusal, or nil if request succeeded or wasn't answered.
func (q *publishInquiry) ask(ctx context.Context, request func(context.Context) error) error {
	if q.unanswered {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := request(ctx)
	if _, answered := errors.AsType[jetstream.JetStreamError](err); answered || err == nil {
		return err
	}
	q.unanswered = true
	return nil
}

// accountFull is the one refusal with status 400 that is not about the message.
const accountFull jetstream.ErrorCode = 10002

func (q *publishInquiry) explain(ctx context.Context, subject string, err error) error {
	explained := fmt.Errorf("nats: publish to %q: %w", subject, err)
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		if refusal.Code == http.StatusBadRequest && refusal.ErrorCode != accountFull {
			return retry.Permanent(explained)
		}
		return explained
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		return retry.Permanent(explained)
	}
	// Silence comes as well from a stream with no leader as from a subject with no stream.
	unheld, asked := q.unheld[subject]
	if !asked {
		unheld = errors.Is(q.ask(ctx, func(ctx context.Context) error {
			_, err := q.js.StreamNameBySubject(ctx, subject)
			return err
		}), jetstream.ErrStreamNotFound)
		q.unheld[subject] = unheld
	}
	if unheld {
		return fmt.Errorf("nats: %w: create a stream that holds %q", outbox.ErrNoTopic, subject)
	}
	return explained
}

// checkDuplicate catches a key that was used for two events, of which the stream has just
// dropped the second. Where the first can't be read, the stream's word stands.
func (q *publishInquiry) checkDuplicate(ctx context.Context, event *outbox.Event, ack *jetstream.PubAck) error {
	var first *jetstream.RawStreamMsg
	_ = q.ask(ctx, func(ctx context.Context) (err error) {
		stream, known := q.streams[ack.Stream]
		if !known {
			if stream, err = q.js.Stream(ctx, ack.Stream); err != nil {
				return err
			}
			q.streams[ack.Stream] = stream
		}
		first, err = stream.GetMsg(ctx, ack.Sequence)
		return err
	})
	if first == nil {
		return nil
	}
	sameSubject := first.Subject == event.Topic || q.streams[ack.Stream].CachedInfo().Config.SubjectTransform != nil
	if sameSubject && bytes.Equal(first.Data, event.Body) {
		return nil
	}
	return retry.Permanent(fmt.Errorf("nats: stream %q drops it as a duplicate of another event with the key %q, at sequence %d; give each event a key of its own",
		ack.Stream, event.Key, ack.Sequence))
}
