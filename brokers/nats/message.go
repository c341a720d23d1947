package nats

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/consumer"
)

// A delivery is what the server says of a stored message in its reply subject.
type delivery struct {
	count, sequence, storedAt int64
	// number counts the deliveries of all messages by the durable.
	number int64
}

// parseDelivery reads either form of the subject, without allocating:
//
//	$JS.ACK.stream.consumer.count.sequence.number.time.pending
//	$JS.ACK.domain.account.stream.consumer.count.sequence.number.time.pending[.more]
func parseDelivery(reply string) (d delivery, ok bool) {
	const shortForm, longForm, numbers = 7, 9, 5
	rest, ok := strings.CutPrefix(reply, "$JS.ACK.")
	tokens := strings.Count(rest, ".") + 1
	if !ok || tokens != shortForm && tokens < longForm {
		return d, false
	}
	for range min(tokens, longForm) - numbers {
		_, rest, _ = strings.Cut(rest, ".")
	}
	next := func() int64 {
		var token string
		token, rest, _ = strings.Cut(rest, ".")
		n, err := strconv.ParseInt(token, 10, 64)
		ok = ok && err == nil
		return n
	}
	d.count, d.sequence, d.number, d.storedAt = next(), next(), next(), next()
	return d, ok
}

// isDeleteMarker reports whether the server wrote msg, to note that a subject's last message is gone.
func isDeleteMarker(msg *nats.Msg) bool {
	return len(msg.Data) == 0 && msg.Header.Get(jetstream.MarkerReasonHeader) != ""
}

func newMessage(msg *nats.Msg, stream string, d delivery) consumer.Message {
	return consumer.Message{
		Topic: msg.Subject, Body: msg.Data, Headers: newHeaders(msg.Header),
		Position: consumer.Position{Stream: stream, Offset: d.sequence, Time: time.Unix(0, d.storedAt).UTC()},
	}
}

// newHeaders sorts by name, since the client keeps only the order of one name's
// values, and every delivery of a message has to look the same.
func newHeaders(header nats.Header) consumer.Headers {
	if len(header) == 0 {
		return nil
	}
	headers := make(consumer.Headers, 0, len(header))
	for name, values := range header {
		for _, value := range values {
			headers = append(headers, consumer.HeaderField{Name: name, Value: value})
		}
	}
	slices.SortStableFunc(headers, func(a, b consumer.HeaderField) int { return strings.Compare(a.Name, b.Name) })
	return headers
}
