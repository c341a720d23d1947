package main

import (
	"context"
	"errors"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/brokers/nats"
)

// A stream is a backlog on JetStream, with a subject for each ordering key.
type stream struct {
	url, name string
	js        jetstream.JetStream

	unconfirmed      []jetstream.PubAckFuture
	unconfirmedBytes int
}

func (c *cleanups) connectJetStream(url string) (jetstream.JetStream, error) {
	conn, err := natsgo.Connect(url)
	if err != nil {
		return nil, err
	}
	c.later(func(context.Context) error {
		conn.Close()
		return nil
	})
	return jetstream.New(conn)
}

func (l *lab) newStream(ctx context.Context, owner *cleanups, retention jetstream.RetentionPolicy) (*stream, error) {
	url, err := l.address(envNATS)
	if err != nil {
		return nil, err
	}
	s := &stream{url: url, name: newName()}
	if s.js, err = owner.connectJetStream(url); err != nil {
		return nil, err
	}
	config := jetstream.StreamConfig{Name: s.name, Subjects: []string{s.name + ".*"}, Retention: retention}
	if _, err := s.js.CreateStream(ctx, config); err != nil {
		return nil, err
	}
	owner.later(func(ctx context.Context) error { return s.js.DeleteStream(ctx, s.name) })
	return s, nil
}

func (s *stream) publish(ctx context.Context, lane, key string, body []byte) error {
	future, err := s.js.PublishMsgAsync(&natsgo.Msg{Subject: s.name + "." + lane, Header: natsgo.Header{byhand.KeyHeader: {key}}, Data: body})
	if err != nil {
		return err
	}
	s.unconfirmed, s.unconfirmedBytes = append(s.unconfirmed, future), s.unconfirmedBytes+len(body)
	if len(s.unconfirmed) == 3000 || s.unconfirmedBytes > 16<<20 {
		return s.flush(ctx)
	}
	return nil
}

func (s *stream) flush(ctx context.Context) error {
	err := byhand.Confirm(ctx, s.unconfirmed)
	s.unconfirmed, s.unconfirmedBytes = nil, 0
	return err
}

func (s *stream) source(owner *cleanups) (source, error) {
	js, err := owner.connectJetStream(s.url)
	if err != nil {
		return nil, err
	}
	return nats.NewSource(js.Conn(), nats.Config{Stream: s.name}), nil
}

func (s *stream) byHand(owner *cleanups, c byhand.Consumer) (instance, error) {
	js, err := owner.connectJetStream(s.url)
	return func(ctx context.Context, ready func()) error {
		c.Ready = ready
		return c.JetStream(ctx, js, s.name)
	}, err
}

func (s *stream) acknowledged(ctx context.Context, name string) (int, error) {
	durable, err := s.js.Consumer(ctx, s.name, name)
	if err != nil {
		return 0, err
	}
	return int(durable.CachedInfo().AckFloor.Stream), nil
}

func (s *stream) forget(ctx context.Context, name string) error {
	err := ignore(s.js.DeleteConsumer(ctx, s.name, name), jetstream.ErrConsumerNotFound)
	// The streams of its dead letters and replays carry the name.
	streams := s.js.StreamNames(ctx)
	for other := range streams.Name() {
		if strings.Contains(other, name) && other != "KV_"+name {
			err = errors.Join(err, s.js.DeleteStream(ctx, other))
		}
	}
	return errors.Join(err, streams.Err())
}
