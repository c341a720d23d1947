package consumer

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/observe"
)

// WatermillUUIDHeader is where Watermill's marshalers put a message's UUID.
const WatermillUUIDHeader = "_watermill_message_uuid"

var errNoDefaultKey = errors.New("it has no Idempotency-Key header, CloudEvent id, Nats-Msg-Id header or UUID: send one, or set Key")

// keyHeaders are the headers that a default key can come from.
type keyHeaders struct {
	idempotencyKey, eventSource, eventID, natsID, watermillUUID headerValue
}

func (k *keyHeaders) read(headers Headers) {
	for _, h := range headers {
		switch {
		case spells(h.Name, "idempotency-key"), spells(h.Name, "x-idempotency-key"), spells(h.Name, "idempotencykey"):
			k.idempotencyKey.add(h.Value)
		case spells(h.Name, "ce-source"):
			k.eventSource.add(h.Value)
		case spells(h.Name, "ce-id"):
			k.eventID.add(h.Value)
		case spells(h.Name, "nats-msg-id"):
			k.natsID.add(h.Value)
		case spells(h.Name, WatermillUUIDHeader):
			k.watermillUUID.add(h.Value)
		}
	}
}

// spells reports whether name is want in any letter case, with _ for any -.
func spells(name, want string) bool {
	if len(name) != len(want) {
		return false
	}
	for i := range len(name) {
		c := name[i]
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != want[i] && (c != '_' || want[i] != '-') {
			return false
		}
	}
	return true
}

// defaultKey never takes Kafka's record key, which names an entity, not an event.
func defaultKey(m *Message) (string, observe.KeyOrigin, error) {
	var headers keyHeaders
	headers.read(m.Headers)

	if key, err := headers.idempotencyKey.get("Idempotency-Key"); key != "" || err != nil {
		return key, observe.KeyIdempotencyHeader, err
	}
	if headers.eventSource.value != "" && headers.eventID.value != "" {
		source, sourceErr := headers.eventSource.get("ce-source")
		id, idErr := headers.eventID.get("ce-id")
		return composite(source, id), observe.KeyCloudEvent, cmp.Or(sourceErr, idErr)
	}
	if source, id, ok := canon.CloudEvent(m.Body); ok {
		return composite(source, id), observe.KeyCloudEvent, nil
	}
	if key, err := headers.natsID.get("Nats-Msg-Id"); key != "" || err != nil {
		return key, observe.KeyNATSMsgID, err
	}
	if key, err := headers.watermillUUID.get(WatermillUUIDHeader); key != "" || err != nil {
		return key, observe.KeyWatermillUUID, err
	}
	if m.Position == (Position{}) {
		return "", 0, errNoDefaultKey
	}
	return positionKey(m.Position), observe.KeyPosition, nil
}

// positionKey includes the timestamp, because a stream that is made again reuses
// its offsets. An ID needs no such help.
func positionKey(p Position) string {
	if p.ID != "" {
		return composite(p.Stream, p.ID)
	}
	key := append(make([]byte, 0, 128), p.Stream...)
	key = strconv.AppendInt(append(key, '/'), int64(p.Partition), 10)
	key = strconv.AppendInt(append(key, '/'), p.Offset, 10)
	return string(strconv.AppendInt(append(key, '@'), p.Time.UnixNano(), 10))
}
