package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	wmnats "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

type natsBroker struct {
	name string
	js   jetstream.JetStream
}

func newJetStream(ctx context.Context, url, name string, replicas int) (broker, error) {
	conn, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(pollInterval), nats.ReconnectBufSize(-1),
		nats.PingInterval(lease/2)) // to leave a frozen node
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncTimeout(5*time.Second))
	for tries := 0; js != nil && (tries == 0 || err != nil) && tries < 20; tries++ { // A new cluster may not know its nodes yet.
		if _, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name}, Replicas: replicas}); err != nil {
			err = errors.Join(err, sleep(ctx, lease/4))
		}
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

// durables returns the state of each consumer of the stream. There is at least one.
func (n *natsBroker) durables(ctx context.Context) (all []*jetstream.ConsumerInfo, err error) {
	stream, err := n.js.Stream(ctx, n.name)
	if err != nil {
		return nil, err
	}
	names := stream.ConsumerNames(ctx)
	for name := range names.Name() {
		// A listing of their states would leave out those that have no leader, and fail on none.
		var info jetstream.ConsumerInfo
		reply, failed := n.js.Conn().Request("$JS.API.CONSUMER.INFO."+n.name+"."+name, nil, lease)
		if failed == nil && (json.Unmarshal(reply.Data, &info) != nil || info.Name == "") {
			failed = fmt.Errorf("consumer %s: %s", name, reply.Data)
		}
		all, err = append(all, &info), errors.Join(err, failed)
	}
	if err = errors.Join(err, names.Err()); err == nil && len(all) == 0 {
		err = jetstream.ErrConsumerNotFound
	}
	return all, err
}

func (n *natsBroker) backlog(ctx context.Context) (backlog int64, err error) {
	stream, err := n.js.Stream(ctx, n.name)
	if err != nil {
		return 0, err
	}
	durables, err := n.durables(ctx)
	for _, info := range durables {
		// The count of pending messages can lag behind the stream, and its last sequence can't.
		backlog += max(int64(stream.CachedInfo().State.LastSeq)-int64(info.Delivered.Stream), 0) + int64(info.NumAckPending)
	}
	return backlog, err
}

// stored reads the Ref of every message in the stream.
func (n *natsBroker) stored(ctx context.Context) (refs []int, err error) {
	reader, err := n.js.OrderedConsumer(ctx, n.name, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return nil, err
	}
	messages, err := reader.Messages()
	if err != nil {
		return nil, err
	}
	defer messages.Stop()
	for {
		msg, err := messages.Next(jetstream.NextMaxWait(patience))
		if err != nil {
			return nil, err
		}
		var p payment
		position, err := msg.Metadata()
		if err := errors.Join(err, json.Unmarshal(msg.Data(), &p)); err != nil {
			return nil, err
		}
		if refs = append(refs, p.Ref); position.NumPending == 0 {
			return refs, nil
		}
	}
}

// leader returns the number of the node that leads one of the stream's consumers.
func (n *natsBroker) leader(ctx context.Context) (node int, err error) {
	durables, err := n.durables(ctx)
	if err == nil {
		_, err = fmt.Sscanf(durables[0].Cluster.Leader, "node%d", &node)
	}
	return node, err
}

// stepDown has the stream and all its consumers elect new leaders.
func (n *natsBroker) stepDown(ctx context.Context) error {
	durables, err := n.durables(ctx)
	subjects := []string{"$JS.API.STREAM.LEADER.STEPDOWN." + n.name}
	for _, durable := range durables {
		subjects = append(subjects, "$JS.API.CONSUMER.LEADER.STEPDOWN."+n.name+"."+durable.Name)
	}
	for _, subject := range subjects {
		reply, failed := n.js.Conn().Request(subject, nil, lease)
		if failed == nil && !bytes.Contains(reply.Data, []byte(`"success":true`)) {
			failed = fmt.Errorf("%s: %s", subject, reply.Data)
		}
		err = errors.Join(err, failed)
	}
	return err
}

// seal has nothing to add: a stream holds messages alone.
func (n *natsBroker) seal(context.Context) error { return nil }

// commits is empty, because JetStream acknowledges each message by itself.
func (n *natsBroker) commits() []commit { return nil }

func (n *natsBroker) Close() error {
	n.js.Conn().Close()
	return nil
}
