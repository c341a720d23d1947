package consumer

import (
	"errors"
	"fmt"

	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

// ErrNoKey says that a message's key, scope or tenant is missing or ambiguous.
var ErrNoKey = errors.New("consumer: the message can't be identified")

// Identity says which messages are the same. [Run] builds one from its [Config].
// It is exported for adapters to other frameworks, which then agree with Run.
type Identity struct {
	// Name is the consumer's name.
	Name string
	// Key replaces the default key, which is the first of these that is not empty:
	// the Idempotency-Key header, a CloudEvent's source and id, the Nats-Msg-Id
	// header, Watermill's UUID, and the message's position.
	Key Selector
	// Scope replaces the topic as the space in which a key is unique.
	Scope Selector
	// Tenant divides that space further.
	Tenant      Selector
	Fingerprint store.Fingerprinting
	// NoRecordKeys is for a framework that doesn't show Kafka's record key. Its
	// fingerprints are then not compared with those that include one.
	NoRecordKeys bool
}

// Validate reports a malformed selector or path.
func (id *Identity) Validate() error {
	return errors.Join(id.Key.Validate(), id.Scope.Validate(), id.Tenant.Validate(), id.Fingerprint.Validate())
}

// Of returns a request with the scope, key and fingerprint of m, and says where
// the key came from. A Key that a replay has set on m is kept. The error wraps
// [ErrNoKey], and would be the same on every delivery.
//
// A tombstone has no body to read. If a selector other than [Header] fails on one,
// its position is its key and its topic is its scope.
func (id *Identity) Of(m *Message) (store.Request, observe.KeyOrigin, error) {
	req, origin, err := id.selected(m)
	if err != nil && lacksOnlyABody(m, err) {
		req = store.Request{Scope: store.Scope{Name: id.Name, Topic: m.Topic}, Key: positionKey(m.Position)}
		origin, err = observe.KeyPosition, nil
		if m.Key != "" {
			req.Key, origin = m.Key, observe.KeyReplay
		}
	}
	if err == nil {
		req.Fingerprint = id.FingerprintOf(m)
	}
	return req, origin, err
}

func lacksOnlyABody(m *Message, err error) bool {
	_, lacksHeader := errors.AsType[headerError](err)
	return m.Tombstone() && m.Position != (Position{}) && (!lacksHeader || errors.Is(err, canon.ErrNotJSON))
}

// FingerprintOf returns the fingerprint of m's body and record key, and of the
// headers that say what a CloudEvent is.
func (id *Identity) FingerprintOf(m *Message) store.Fingerprint {
	return id.Fingerprint.Message(store.Payload{
		Topic: m.Topic, Headers: &m.Headers, RecordKey: m.RecordKey, Body: m.Body, NoRecordKeys: id.NoRecordKeys,
	})
}

func (id *Identity) selected(m *Message) (store.Request, observe.KeyOrigin, error) {
	key, origin, err := id.key(m)
	if err != nil {
		return unidentified("key", err)
	}
	scope := store.Scope{Name: id.Name, Topic: m.Topic}
	if id.Scope != nil {
		if scope.Topic, err = id.Scope.Select(m); err != nil {
			return unidentified("scope", err)
		}
	}
	if id.Tenant != nil {
		if scope.Tenant, err = id.Tenant.Select(m); err != nil {
			return unidentified("tenant", err)
		}
	}
	return store.Request{Scope: scope, Key: key}, origin, nil
}

func (id *Identity) key(m *Message) (string, observe.KeyOrigin, error) {
	switch {
	case m.Key != "":
		return m.Key, observe.KeyReplay, nil
	case id.Key == nil:
		return defaultKey(m)
	}
	key, err := id.Key.Select(m)
	if err == nil && key == "" {
		err = errors.New("the selector returned an empty key")
	}
	return key, observe.KeyConfigured, err
}

func unidentified(part string, cause error) (store.Request, observe.KeyOrigin, error) {
	return store.Request{}, 0, fmt.Errorf("%w: no %s: %w", ErrNoKey, part, cause)
}
