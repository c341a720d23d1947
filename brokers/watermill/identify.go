package watermill

import (
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

// nameSeparator joins the service's name and the handler's.
const nameSeparator = "/"

// identify turns a message into a call, with the engine's rules. After an error the
// call still has a scope and a key to pace by.
func (h *handler) identify(msg *message.Message) (store.Call, error) {
	config, ctx := h.config, msg.Context()
	identity := config.identity()
	if name := message.HandlerNameFromCtx(ctx); name != "" {
		identity.Name += nameSeparator + name
	}
	if config.KeyFactory != nil {
		identity.Key = func(*consumer.Message) (string, error) { return config.KeyFactory(msg) }
	}
	view := consumer.Message{Topic: message.SubscribeTopicFromCtx(ctx), Body: msg.Payload, Headers: headersOf(msg)}
	req, origin, err := identity.Of(&view)
	if err != nil {
		if identity.Key == nil && msg.UUID == "" {
			err = fmt.Errorf("%w; %w", err, errForeignProducer)
		}
		return store.Call{Scope: store.Scope{Name: identity.Name}, Key: msg.UUID}, fmt.Errorf("watermill: %w", err)
	}
	return store.Call{
		Scope: req.Scope, Key: req.Key, Payload: req.Fingerprint, Lease: config.Lease, Retention: config.Retention,
		Origin: store.Origin{System: "watermill", Destination: view.Topic, Headers: msg.Metadata, Key: origin},
	}, nil
}

var errForeignProducer = errors.New(`its producer isn't Watermill, so name its ID, as in Config{Key: consumer.Field("id")}, ` +
	"or let Config.KeyFactory return its partition, offset and timestamp, as docs/watermill.md shows")

// headersOf shows the metadata and the UUID as the default marshalers send them.
func headersOf(msg *message.Message) consumer.Headers {
	headers := make(consumer.Headers, 0, len(msg.Metadata)+1)
	for name, value := range msg.Metadata {
		if name != consumer.WatermillUUIDHeader {
			headers = append(headers, consumer.HeaderField{Name: name, Value: value})
		}
	}
	return append(headers, consumer.HeaderField{Name: consumer.WatermillUUIDHeader, Value: msg.UUID})
}
