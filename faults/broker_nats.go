package main

import (
	"context"
	"time"

	wmnats "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

type natsBroker struct {
	name string
	js   jetstream.JetStream
}

func newJetStream(ctx context.Context, url, name string) (broker, error) {
	conn, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(pollInterval), nats.ReconnectBufSize(-1))
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncTimeout(5*time.Second))
	if err == nil {
		_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name}})
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &natsBroker{name, js}, nil
}

// send sets no Nats-Msg-Id, so the broker drops no copy and each resend is one more.
func (n *natsBroker) send(ctx context.Context, payments []payment) ([]sending, error) {
	var sent []sending
	for {
		var unconfirmed []payment
		acks := make([]jetstream.PubAckFuture, len(payments))
		for i, p := range payments {
			header := nats.Header{keyHeader: {p.key()}, wmnats.WatermillUUIDHdr: {p.key()}}
			acks[i], _ = n.js.PublishMsgAsync(&nats.Msg{Subject: n.name, Header: header, Data: p.body()}) // nil if it failed
		}
		for i, ack := range acks {
			if ack != nil {
				select {
				case stored := <-ack.Ok():
					sent = append(sent, sending{Ref: payments[i].Ref, Offset: int64(stored.Sequence)})
					continue
				case <-ack.Err(): //nolint:errcheck // whatever went wrong, it is sent again
				}
			}
			unconfirmed = append(unconfirmed, payments[i])
		}
		if payments = unconfirmed; len(payments) == 0 {
			return sent, nil
		}
		if err := sleep(ctx, pollInterval); err != nil {
			return nil, err
		}
	}
}

func (n *natsBroker) backlog(ctx context.Context) (int64, error) {
	stream, err := n.js.Stream(ctx, n.name)
	if err != nil {
		return 0, err
	}
	var backlog int64
	consumers := stream.ListConsumers(ctx)
	found := jetstream.ErrConsumerNotFound
	for info := range consumers.Info() {
		// The count of pending messages can lag behind the stream, and its last sequence can't.
		undelivered := int64(stream.CachedInfo().State.LastSeq) - int64(info.Delivered.Stream)
		backlog, found = backlog+undelivered+int64(info.NumAckPending), nil
	}
	if found != nil {
		return 0, found
	}
	return backlog, consumers.Err()
}

// seal has nothing to add: a stream holds messages alone.
func (n *natsBroker) seal(context.Context) error { return nil }

// commits is empty, because JetStream acknowledges each message by itself.
func (n *natsBroker) commits() []commit { return nil }

func (n *natsBroker) Close() error {
	n.js.Conn().Close()
	return nil
}
