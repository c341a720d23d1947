package watermill

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

// nameSeparator joins the service's name and the handler's.
const nameSeparator = "/"

// An identifier turns Watermill's messages into calls, with the engine's rules.
type identifier struct {
	config *Config
	// latest spares each message the joining of the two names.
	latest atomic.Pointer[namedIdentity]
}

type namedIdentity struct {
	handler string
	consumer.Identity
}

// views holds the messages that selectors are shown.
var views = sync.Pool{New: func() any { return new(consumer.Message) }}

// identify fills in call. After an error it still has a scope and a key to pace by.
func (i *identifier) identify(msg *message.Message, call *store.Call) error {
	ctx, config := msg.Context(), i.config
	identity, topic := i.identity(message.HandlerNameFromCtx(ctx)), message.SubscribeTopicFromCtx(ctx)

	req, origin, err := i.request(identity, topic, msg)
	if err != nil {
		call.Scope.Name, call.Key = identity.Name, msg.UUID
		return fmt.Errorf("watermill: %w", err)
	}
	call.Scope, call.Key, call.Lease, call.Retention = req.Scope, req.Key, config.Lease, config.Retention
	call.Origin = store.Origin{System: "watermill", Destination: topic, Headers: msg.Metadata, Key: origin}
	if call.Fingerprint.Off = config.Fingerprint.Off; !call.Fingerprint.Off {
		// Taken now, because the handler may change the payload before a second try.
		call.Payload = config.Fingerprint.Bytes(msg.Payload)
	}
	return nil
}

func (i *identifier) identity(handler string) *consumer.Identity {
	named := i.latest.Load()
	if named == nil || named.handler != handler {
		c := i.config
		named = &namedIdentity{handler, consumer.Identity{
			Name: c.Name, Key: c.Key, Scope: c.Scope, Tenant: c.Tenant, Fingerprint: store.Fingerprinting{Off: true},
		}}
		if handler != "" {
			named.Name += nameSeparator + handler
		}
		i.latest.Store(named)
	}
	return &named.Identity
}

func (i *identifier) request(
	identity *consumer.Identity, topic string, msg *message.Message,
) (store.Request, observe.KeyOrigin, error) {
	view := views.Get().(*consumer.Message)
	defer func() {
		*view = consumer.Message{Headers: view.Headers[:0]}
		views.Put(view)
	}()
	view.Topic, view.Body = topic, msg.Payload

	factory := i.config.KeyFactory
	if factory == nil || identity.Scope != nil || identity.Tenant != nil {
		view.Headers = appendHeaders(view.Headers, msg)
	}
	if factory == nil {
		return identity.Of(view)
	}
	key, err := consumer.Selector(func(*consumer.Message) (string, error) { return factory(msg) }).Select(view)
	if err == nil && key == "" {
		err = errors.New("it is empty")
	}
	if err != nil {
		return store.Request{}, 0, fmt.Errorf("%w: no key from KeyFactory: %w", consumer.ErrNoKey, err)
	}
	view.Key = key
	req, _, err := identity.Of(view)
	return req, observe.KeyConfigured, err
}

// appendHeaders shows the metadata and the UUID as the default marshalers send them.
func appendHeaders(headers consumer.Headers, msg *message.Message) consumer.Headers {
	for name, value := range msg.Metadata {
		if name != consumer.WatermillUUIDHeader {
			headers = append(headers, consumer.HeaderField{Name: name, Value: value})
		}
	}
	return append(headers, consumer.HeaderField{Name: consumer.WatermillUUIDHeader, Value: msg.UUID})
}
