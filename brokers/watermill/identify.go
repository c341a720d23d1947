package watermill

import (
	"errors"
	"fmt"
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

// identify fills in d's call. After an error it still has a scope and a key to pace by.
func (i *identifier) identify(d *delivery) error {
	msg, call, view, config := d.msg, &d.call, &d.view, i.config
	ctx := msg.Context()
	identity := i.identity(message.HandlerNameFromCtx(ctx))
	view.Topic, view.Body = message.SubscribeTopicFromCtx(ctx), msg.Payload
	view.Headers = appendHeaders(view.Headers, msg)

	var req store.Request
	err := i.applyKeyFactory(msg, view)
	if err == nil {
		req, call.Origin.Key, err = identity.Of(view)
	}
	if err != nil {
		call.Scope.Name, call.Key = identity.Name, msg.UUID
		return fmt.Errorf("watermill: %w", err)
	}
	if config.KeyFactory != nil {
		call.Origin.Key = observe.KeyConfigured
	}
	call.Scope, call.Key, call.Lease, call.Retention = req.Scope, req.Key, config.Lease, config.Retention
	call.Origin.System, call.Origin.Destination, call.Origin.Headers = "watermill", view.Topic, msg.Metadata
	if call.Fingerprint.Off = config.Fingerprint.Off; !call.Fingerprint.Off {
		// Taken now, because the handler may change the payload before a second try.
		call.Payload = req.Fingerprint
	}
	return nil
}

func (i *identifier) identity(handler string) *consumer.Identity {
	named := i.latest.Load()
	if named == nil || named.handler != handler {
		c := i.config
		named = &namedIdentity{handler, consumer.Identity{
			Name: c.Name, Key: c.Key, Scope: c.Scope, Tenant: c.Tenant, Fingerprint: c.Fingerprint, NoRecordKeys: true,
		}}
		if handler != "" {
			named.Name += nameSeparator + handler
		}
		i.latest.Store(named)
	}
	return &named.Identity
}

// applyKeyFactory gives view its key, if there is a KeyFactory.
func (i *identifier) applyKeyFactory(msg *message.Message, view *consumer.Message) (err error) {
	factory := i.config.KeyFactory
	if factory == nil {
		return nil
	}
	view.Key, err = consumer.Selector(func(*consumer.Message) (string, error) { return factory(msg) }).Select(view)
	if err == nil && view.Key == "" {
		err = errors.New("it is empty")
	}
	if err != nil {
		return fmt.Errorf("%w: no key from KeyFactory: %w", consumer.ErrNoKey, err)
	}
	return nil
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
