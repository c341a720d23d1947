package nats

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/outbox"
)

// exchangeEvents publishes the events, and gives take one reply for each unless it fails. An
// event's reply subject ends in its index.
func exchangeEvents(ctx context.Context, conn *nats.Conn, events []outbox.Event, take func(publishReply)) error {
	// A core subscriber may answer as well as the stream.
	inbox, messages := conn.NewInbox()+".", make(chan *nats.Msg, 2*len(events))
	subscription, err := conn.ChanSubscribe(inbox+"*", messages)
	if err != nil {
		return err
	}
	defer subscription.Unsubscribe() //nolint:errcheck // it fails only on a connection that has dropped it already

	answered, left := make([]bool, len(events)), len(events)
	answer := func(reply publishReply) {
		if reply.index >= 0 && reply.index < len(events) && !answered[reply.index] {
			answered[reply.index], left = true, left-1
			take(reply)
		}
	}
	reconnects := conn.Stats().Reconnects
	msg := nats.Msg{Header: nats.Header{}} // The client has copied it when PublishMsg returns.
	for i := range events {
		setEvent(&msg, &events[i])
		msg.Reply = inbox + strconv.Itoa(i)
		if err := conn.PublishMsg(&msg); err != nil {
			answer(publishReply{index: i, err: err})
		}
	}

	const lookEvery = 100 * time.Millisecond
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	for silence := time.Duration(0); left > 0 && silence < requestTimeout; {
		select {
		case m := <-messages:
			if index, err := strconv.Atoi(strings.TrimPrefix(m.Subject, inbox)); err == nil {
				silence = 0
				answer(readPublishReply(index, m))
			}
		case <-look.C:
			if silence += lookEvery; len(messages) == 0 && (!conn.IsConnected() || conn.Stats().Reconnects != reconnects) {
				return nats.ErrDisconnected // The replies went with the connection.
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	for i := 0; left > 0; i++ {
		answer(publishReply{index: i, err: nats.ErrTimeout})
	}
	return nil
}

func setEvent(msg *nats.Msg, event *outbox.Event) {
	clear(msg.Header)
	msg.Subject, msg.Data = event.Topic, event.Body
	msg.Header.Set(jetstream.MsgIDHeader, event.Key)
	for _, h := range event.Headers {
		msg.Header.Add(h.Name, h.Value)
	}
}

// readPublishReply decodes only a reply that is more than a plain acknowledgement.
func readPublishReply(index int, m *nats.Msg) publishReply {
	reply := publishReply{index: index}
	if bytes.HasPrefix(m.Data, []byte(`{"stream":`)) && bytes.Contains(m.Data, []byte(`"seq":`)) &&
		!bytes.Contains(m.Data, []byte(`"error"`)) && !bytes.Contains(m.Data, []byte(`"duplicate"`)) {
		return reply
	}
	var ack struct {
		Error *jetstream.APIError `json:"error"`
		jetstream.PubAck
	}
	switch err := json.Unmarshal(m.Data, &ack); {
	case len(m.Data) == 0 && m.Header.Get("Status") == "503":
		reply.err = nats.ErrNoResponders
	case err == nil && ack.Error != nil:
		reply.err = ack.Error
	case err != nil || ack.Stream == "":
		reply.err = fmt.Errorf("%w: %.100q", jetstream.ErrInvalidJSAck, m.Data)
	case ack.Duplicate:
		reply.duplicate = &ack.PubAck
	}
	return reply
}
