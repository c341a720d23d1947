package store

import (
	"net/url"

	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/observe"
)

// A Normalizer gives the bytes to compare in place of a payload's body.
type Normalizer struct {
	// Name is part of the settings. Change it whenever Func changes what it returns,
	// or resends of older messages become mismatches.
	Name string
	// Func must return the same bytes for the same meaning, in every process, and
	// must not change the payload. If it returns JSON, that counts by its meaning and
	// Ignore applies. After an error or a panic, the body counts as it was sent.
	Func func(Payload) ([]byte, error)
}

// A Payload is a message as a fingerprint sees it. A [Call] has only a Body.
type Payload struct {
	Topic string
	// Headers may be nil.
	Headers         observe.Carrier
	RecordKey, Body []byte
	// NoRecordKeys says that record keys can't be seen, as opposed to being absent.
	NoRecordKeys bool
}

// Header returns the value of the header with that name, or "".
func (p Payload) Header(name string) string {
	if p.Headers == nil {
		return ""
	}
	return p.Headers.Get(name)
}

// binaryEvent reads a CloudEvent whose attributes are headers, as the bindings for
// Kafka, for NATS and HTTP, and for AMQP name them.
func binaryEvent(p Payload) (canon.Event, bool) {
	for _, names := range [...]struct{ eventType, subject string }{
		{"ce_type", "ce_subject"}, {"ce-type", "ce-subject"},
		{"cloudEvents_type", "cloudEvents_subject"}, {"cloudEvents:type", "cloudEvents:subject"},
	} {
		eventType := p.Header(names.eventType)
		if eventType == "" {
			continue
		}
		event := canon.Event{Type: eventType, Subject: p.Header(names.subject), Data: p.Body}
		if names.eventType == "ce-type" {
			event.Type, event.Subject = percentDecoded(event.Type), percentDecoded(event.Subject)
		}
		// A producer may copy the attributes of a structured event to its headers.
		return event, !canon.IsEventOfType(p.Body, event.Type)
	}
	return canon.Event{}, false
}

func percentDecoded(value string) string {
	if decoded, err := url.PathUnescape(value); err == nil {
		return decoded
	}
	return value
}

// apply falls back on the body, since a strict comparison never drops a message.
func (n Normalizer) apply(p Payload) (body []byte) {
	defer func() {
		if recover() != nil {
			body = p.Body
		}
	}()
	body, err := n.Func(p)
	if err != nil {
		return p.Body
	}
	return body
}
