package wire

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"
)

// versions has the one version in which each of kafka-go's messages is sent. Kafka
// 2.2 to 4 accept them all. None has tagged fields, which protocol.Marshal can't write.
var versions = map[protocol.ApiKey]int16{
	protocol.ApiVersions:      0,
	protocol.SaslHandshake:    1,
	protocol.SaslAuthenticate: 1,
	protocol.Produce:          7,
	protocol.ListOffsets:      4,
	protocol.CreateTopics:     3,
	protocol.DescribeConfigs:  2,
	protocol.DeleteRecords:    1,
	protocol.FindCoordinator:  2,
	protocol.JoinGroup:        4,
	protocol.SyncGroup:        2,
	protocol.Heartbeat:        2,
	protocol.LeaveGroup:       2,
	protocol.OffsetCommit:     6,
	protocol.OffsetFetch:      5,
}

const (
	maxResponseBytes = 256 << 20
	tlsAlert         = 0x15
	notAReplica      = -1
)

// A request can be sent to brokers of different ages.
type request struct {
	key      protocol.ApiKey
	versions []int16 // the best first
	once     bool
	encode   func(version int16) []byte
	decode   func(frame []byte, version int16) error
}

func newRequest(m protocol.Message, response any) (request, error) {
	wrapped, once := m.(Once)
	if once {
		m = wrapped.Message
	}
	version := versions[m.ApiKey()]
	body, err := protocol.Marshal(version, reflect.ValueOf(m).Elem().Interface())
	return request{
		key: m.ApiKey(), versions: []int16{version}, once: once,
		encode: func(int16) []byte { return body },
		decode: func(frame []byte, _ int16) error { return protocol.Unmarshal(frame, version, response) },
	}, err
}

// A conn carries one request at a time. After any error it must be closed.
type conn struct {
	net.Conn
	clientID string
	sent     uint32
	offered  []apiversions.ApiKeyResponse
}

func (c *Client) dial(ctx context.Context, addr string) (*conn, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := c.opts.Dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	if c.opts.TLS != nil {
		config := c.opts.TLS.Clone()
		if config.ServerName == "" {
			config.ServerName = host
		}
		socket = tls.Client(socket, config)
	}
	cn := &conn{Conn: socket, clientID: c.opts.ClientID}
	err = cn.greet(ctx)
	if err == nil && c.opts.SASL != nil {
		number, _ := strconv.Atoi(port) // the dial has accepted it
		err = cn.authenticate(sasl.WithMetadata(ctx, &sasl.Metadata{Host: host, Port: number}), c.opts.SASL)
	}
	if err != nil {
		_ = cn.Close()
		return nil, markTLSRefusal(err)
	}
	return cn, nil
}

// greet learns which versions the broker accepts.
func (c *conn) greet(ctx context.Context) error {
	var offer apiversions.Response
	err := c.call(ctx, &apiversions.Request{}, &offer)
	c.offered = offer.ApiKeys
	return err
}

func (c *conn) authenticate(ctx context.Context, mechanism sasl.Mechanism) error {
	var greeting saslhandshake.Response
	if err := c.call(ctx, &saslhandshake.Request{Mechanism: mechanism.Name()}, &greeting); err != nil {
		return fmt.Errorf("offer SASL %s: %w", mechanism.Name(), err)
	}
	if err := Code(greeting.ErrorCode); err != nil {
		return fmt.Errorf("the broker offers the SASL mechanisms %q, not %s: %w", greeting.Mechanisms, mechanism.Name(), err)
	}
	session, answer, err := mechanism.Start(ctx)
	for done := false; err == nil && !done; {
		var challenge saslauthenticate.Response
		if err = c.call(ctx, &saslauthenticate.Request{AuthBytes: answer}, &challenge); err != nil {
			break
		}
		if err = Code(challenge.ErrorCode); err != nil {
			break
		}
		done, answer, err = session.Next(ctx, challenge.AuthBytes)
	}
	if err != nil {
		return fmt.Errorf("log in with SASL %s (check the credentials): %w", mechanism.Name(), err)
	}
	return nil
}

func (c *conn) call(ctx context.Context, m protocol.Message, response any) error {
	req, err := newRequest(m, response)
	if err != nil {
		return err
	}
	return c.exchange(ctx, req)
}

func (c *conn) version(req request) (int16, error) {
	for _, version := range req.versions {
		if req.key == protocol.ApiVersions || slices.ContainsFunc(c.offered, func(api apiversions.ApiKeyResponse) bool {
			return api.ApiKey == int16(req.key) && api.MinVersion <= version && version <= api.MaxVersion
		}) {
			return version, nil
		}
	}
	return 0, Fatal(fmt.Errorf("the broker doesn't accept version %d of %v; %w", slices.Min(req.versions), req.key, errNotOffered))
}

// exchange returns as soon as ctx ends, even from a long poll.
func (c *conn) exchange(ctx context.Context, req request) error {
	version, err := c.version(req)
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Unix(1, 0)) })
	frame, err := c.roundTrip(req, version)
	if !stop() {
		return ctx.Err()
	}
	if err != nil {
		return err
	}
	return req.decode(frame, version)
}

func (c *conn) roundTrip(req request, version int16) ([]byte, error) {
	c.sent++
	order, body := binary.BigEndian, req.encode(version)
	out := make([]byte, 4, 14+len(c.clientID)+len(body))
	out = order.AppendUint16(out, uint16(req.key))
	out = order.AppendUint16(out, uint16(version))
	out = order.AppendUint32(out, c.sent)
	out = order.AppendUint16(out, uint16(len(c.clientID)))
	out = append(append(out, c.clientID...), body...)
	order.PutUint32(out, uint32(len(out)-4))
	if _, err := c.Write(out); err != nil {
		return nil, err
	}

	var head [8]byte
	_, err := io.ReadFull(c, head[:])
	size := order.Uint32(head[:])
	switch {
	case head[0] == tlsAlert:
		return nil, Fatal(errors.New("the broker expects TLS; set Config.TLS"))
	case err != nil:
		return nil, err
	case size < 4 || size > maxResponseBytes || order.Uint32(head[4:]) != c.sent:
		return nil, errNotKafka
	}
	frame := make([]byte, size-4)
	_, err = io.ReadFull(c, frame)
	return frame, err
}
