package store

import (
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/semel-go/semel/internal/canon"
)

// A Fingerprint tells whether two payloads under one key are the same. The zero
// value is absent, and matches every other.
type Fingerprint struct {
	// Settings identifies how Sum was made. It is zero for an absent fingerprint.
	Settings uint32
	Sum      [32]byte
}

// Matches reports whether the payloads may be the same. Fingerprints that were
// made under different settings always match, so changing a setting is safe.
func (f Fingerprint) Matches(other Fingerprint) bool {
	return f.Settings == 0 || f.Settings != other.Settings || f.Sum == other.Sum
}

// Fingerprinting says how to make a [Fingerprint]. The zero value takes the
// whole payload.
//
// JSON counts by its meaning: member order, spacing and escapes don't matter, and
// numbers match only if their exact values do. Of a structured CloudEvent, only
// the type, subject and data count. Anything else counts byte for byte.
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
}

// Validate reports a malformed path in Ignore.
func (f Fingerprinting) Validate() error {
	for _, path := range f.Ignore {
		if err := canon.CheckPattern(path); err != nil {
			return fmt.Errorf("store: Fingerprinting.Ignore: %w", err)
		}
	}
	return nil
}

// Bytes returns the fingerprint of a payload as it was sent.
func (f Fingerprinting) Bytes(payload []byte) Fingerprint { return f.make(methodPayload, nil, payload) }

// Record returns the fingerprint of a message's body and its record key, if any.
func (f Fingerprinting) Record(recordKey, body []byte) Fingerprint {
	return f.make(methodRecord, recordKey, body)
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

// A method is the low bits of [Fingerprint.Settings]. A change to what a method
// hashes takes a new number, so that stored fingerprints go on matching.
type method uint32

const (
	methodPayload method = iota + 1
	methodRecord

	methodBits = 4
)

func (f Fingerprinting) make(how method, recordKey, payload []byte) Fingerprint {
	if f.Off {
		return Fingerprint{}
	}
	// A sum, so that neither the order of the paths nor a repeat is a new setting.
	var paths uint32
	for i, path := range f.Ignore {
		if !slices.Contains(f.Ignore[:i], path) {
			paths += hashPath(path)
		}
	}
	return Fingerprint{Settings: paths<<methodBits | uint32(how), Sum: canon.Sum(recordKey, payload, f.Ignore)}
}

func hashPath(path string) uint32 {
	h := fnv.New32a()
	h.Write([]byte(path))
	return h.Sum32()
}
