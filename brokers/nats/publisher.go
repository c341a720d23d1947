package nats

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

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
	c := &publishing{awaited: map[*nats.Msg]func(*jetstream.PubAck, error){}}
	const unlimited = 1 << 30 // The relay bounds what is out.
	options := []jetstream.JetStreamOpt{
		jetstream.WithPublishAsyncMaxPending(unlimited),
		jetstream.WithPublishAsyncTimeout(requestTimeout),
		jetstream.WithPublishAsyncAckHandler(func(_ jetstream.JetStream, msg *nats.Msg, ack *jetstream.PubAck) { c.answer(msg, ack, nil) }),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, msg *nats.Msg, err error) { c.answer(msg, nil, err) }),
	}
	var err error
	if p.domain != "" {
		c.js, err = jetstream.NewWithDomain(p.conn, p.domain, options...)
	} else {
		c.js, err = jetstream.New(p.conn, options...)
	}
	if err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	return c, nil
}

// A publishing is an outbox.Connection.
type publishing struct {
	js jetstream.JetStream

	mu      sync.Mutex
	awaited map[*nats.Msg]func(*jetstream.PubAck, error)
}

// A publishReply is the server's answer to one event, or the lack of one.
type publishReply struct {
	index int
	ack   *jetstream.PubAck
	err   error
}

func (c *publishing) answer(msg *nats.Msg, ack *jetstream.PubAck, err error) {
	c.mu.Lock()
	deliver := c.awaited[msg]
	delete(c.awaited, msg)
	c.mu.Unlock()
	if deliver != nil {
		deliver(ack, err)
	}
}

func (c *publishing) Publish(ctx context.Context, events []outbox.Event, report func(int, error)) error {
	switch conn := c.js.Conn(); {
	case conn.IsClosed():
		return fmt.Errorf("%w: nats: %w", store.ErrUnusable, errClosed)
	case !conn.IsConnected(): // The client would pile each try up for the server's return.
		return nats.ErrDisconnected
	}
	replies := make(chan publishReply, len(events))
	for i := range events {
		msg := eventMessage(&events[i])
		c.mu.Lock()
		c.awaited[msg] = func(ack *jetstream.PubAck, err error) { replies <- publishReply{i, ack, err} }
		c.mu.Unlock()
		if _, err := c.js.PublishMsgAsync(msg); err != nil {
			c.answer(msg, nil, err)
		}
	}

	// The replies that need a further request wait until the plain ones are reported.
	var unclear []publishReply
	for range events {
		select {
		case reply := <-replies:
			if reply.err == nil && !reply.ack.Duplicate {
				report(reply.index, nil)
			} else {
				unclear = append(unclear, reply)
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	inquiry := publishInquiry{js: c.js, unheld: map[string]bool{}, streams: map[string]jetstream.Stream{}}
	for _, reply := range unclear {
		if event := &events[reply.index]; reply.err == nil {
			report(reply.index, inquiry.checkDuplicate(ctx, event, reply.ack))
		} else {
			report(reply.index, inquiry.explain(ctx, event.Topic, reply.err))
		}
	}
	return nil
}

func eventMessage(event *outbox.Event) *nats.Msg {
	header := make(nats.Header, len(event.Headers)+1)
	header.Set(jetstream.MsgIDHeader, event.Key)
	for _, h := range event.Headers {
		header.Add(h.Name, h.Value)
	}
	return &nats.Msg{Subject: event.Topic, Header: header, Data: event.Body}
}

func (c *publishing) Close() error {
	c.js.CleanupPublisher()
	return nil
}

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
