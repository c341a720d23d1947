package store

import (
	"errors"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/semel-go/semel/internal/canon"
)

// A Fingerprint tells whether two payloads under one key are the same: see its
// Matches method. The zero value is absent, and matches every other.
type Fingerprint = canon.Fingerprint

// Fingerprinting says how to make a [Fingerprint]. The zero value takes the
// whole payload.
//
// JSON counts by its meaning: member order, spacing and escapes don't matter, and
// numbers match only if their exact values do. Of a CloudEvent, only the type,
// subject and data count. Anything else counts byte for byte.
//
// Nothing in a payload changes the settings, not even whether it comes as bytes or
// as a Go value. Record counts as another setting, because it sees a record key
// that the other methods can't.
type Fingerprinting struct {
	// Off makes absent fingerprints. A key that is reused for another payload then
	// passes for a duplicate.
	Off bool
	// Ignore lists the parts of a JSON payload that may differ in a resend, as
	// paths such as "sent_at", "meta.trace" or "items.*.etag".
	Ignore []string
	// Normalize is for an encoding in which one value has many forms, such as protobuf.
	Normalize Normalizer
}

// Validate reports a malformed path in Ignore, or half a Normalizer.
func (f Fingerprinting) Validate() error {
	if (f.Normalize.Name == "") != (f.Normalize.Func == nil) {
		return errors.New("store: Fingerprinting.Normalize needs both a Name and a Func")
	}
	for _, path := range f.Ignore {
		if err := canon.CheckPattern(path); err != nil {
			return fmt.Errorf("store: Fingerprinting.Ignore: %w", err)
		}
	}
	return nil
}

// Bytes returns the fingerprint of a payload as it was sent.
func (f Fingerprinting) Bytes(payload []byte) Fingerprint {
	return f.ofBody(&Payload{Body: payload, NoRecordKeys: true})
}

// Record returns the fingerprint of a message's body and its record key, if any.
func (f Fingerprinting) Record(recordKey, body []byte) Fingerprint {
	return f.ofBody(&Payload{RecordKey: recordKey, Body: body})
}

// Message is Record, or Bytes, for a message with headers. A CloudEvent has the
// same fingerprint whether it is sent in binary or in structured mode.
func (f Fingerprinting) Message(p Payload) Fingerprint {
	body := f.ofBody(&p)
	if f.Off {
		return body
	}
	ignore := f.Ignore
	event, found := binaryEvent(p)
	if found {
		ignore = canon.InData(ignore)
	} else if event, found = canon.EncodedEvent(p.Body); !found {
		return body
	}
	return canon.OfEvent(body, canon.Sum(p.RecordKey, event.Structured(), ignore))
}

// Value returns the fingerprint of v as encoding/json writes it, so unexported
// fields don't count. A part that JSON can't hold is an error naming its path.
func (f Fingerprinting) Value(v any) (Fingerprint, error) {
	if f.Off {
		return Fingerprint{}, nil
	}
	payload, err := canon.Marshal(v)
	if err != nil {
		return Fingerprint{}, fmt.Errorf("store: fingerprint the payload: %w", err)
	}
	return f.Bytes(payload), nil
}

// ofBody leaves the normalized body in p.
func (f Fingerprinting) ofBody(p *Payload) Fingerprint {
	if f.Off {
		return Fingerprint{}
	}
	how := canon.MethodRecord
	if p.NoRecordKeys {
		how, p.RecordKey = canon.MethodPayload, nil
	}
	// A sum, so that neither the order of the paths nor a repeat is a new setting.
	var settings uint32
	for i, path := range f.Ignore {
		if !slices.Contains(f.Ignore[:i], path) {
			settings += hashSetting(path)
		}
	}
	if f.Normalize.Func != nil {
		settings += hashSetting("." + f.Normalize.Name) // No path starts with a dot.
		p.Body = f.Normalize.apply(*p)
	}
	return Fingerprint{Settings: settings<<canon.MethodBits | uint32(how), Sum: canon.Sum(p.RecordKey, p.Body, f.Ignore)}
}

func hashSetting(setting string) uint32 {
	h := fnv.New32a()
	h.Write([]byte(setting))
	return h.Sum32()
}
