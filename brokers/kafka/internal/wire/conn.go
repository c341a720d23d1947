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
	"strconv"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"
)

// versions has the one version in which each request is sent. Kafka 2.2 to 4
// accept them all, and none has tagged fields, which protocol.Marshal can't write.
var versions = map[protocol.ApiKey]int16{
	protocol.ApiVersions:      0,
	protocol.SaslHandshake:    1,
	protocol.SaslAuthenticate: 1,
	protocol.Metadata:         7,
	protocol.Fetch:            10,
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
)

// A request is encoded once, so that it can be sent again.
type request struct {
	key  protocol.ApiKey
	body []byte
}

func encode(m protocol.Message) (request, error) {
	body, err := protocol.Marshal(versions[m.ApiKey()], reflect.ValueOf(m).Elem().Interface())
	return request{m.ApiKey(), body}, err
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
	var offer apiversions.Response
	err = cn.call(ctx, &apiversions.Request{}, &offer)
	cn.offered = offer.ApiKeys
	if err == nil && c.opts.SASL != nil {
		number, _ := strconv.Atoi(port) // the dial has accepted it
		err = cn.authenticate(sasl.WithMetadata(ctx, &sasl.Metadata{Host: host, Port: number}), c.opts.SASL)
	}
	if err != nil {
		_ = cn.Close()
		return nil, err
	}
	return cn, nil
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
	req, err := encode(m)
	if err != nil {
		return err
	}
	return c.exchange(ctx, req, response)
}

// exchange returns as soon as ctx ends, even from a long poll.
func (c *conn) exchange(ctx context.Context, req request, response any) error {
	version := versions[req.key]
	for _, api := range c.offered {
		if api.ApiKey == int16(req.key) && (version < api.MinVersion || version > api.MaxVersion) {
			return Fatal(fmt.Errorf("the broker doesn't accept version %d of %v; Kafka 2.2 or later is needed", version, req.key))
		}
	}
	stop := context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Unix(1, 0)) })
	frame, err := c.roundTrip(req, version)
	if !stop() {
		return ctx.Err()
	}
	if err != nil {
		return err
	}
	return protocol.Unmarshal(frame, version, response)
}

func (c *conn) roundTrip(req request, version int16) ([]byte, error) {
	c.sent++
	order := binary.BigEndian
	out := make([]byte, 4, 14+len(c.clientID)+len(req.body))
	out = order.AppendUint16(out, uint16(req.key))
	out = order.AppendUint16(out, uint16(version))
	out = order.AppendUint32(out, c.sent)
	out = order.AppendUint16(out, uint16(len(c.clientID)))
	out = append(append(out, c.clientID...), req.body...)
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
		return nil, errors.New("the answer is not Kafka's; check the port")
	}
	frame := make([]byte, size-4)
	_, err = io.ReadFull(c, frame)
	return frame, err
}
