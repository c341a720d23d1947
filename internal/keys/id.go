package keys

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"

	"github.com/semel-go/semel/store/driver"
)

func compareIDs(a, b *driver.ID) int {
	if order := cmp.Compare(binary.BigEndian.Uint64(a[:]), binary.BigEndian.Uint64(b[:])); order != 0 {
		return order
	}
	return bytes.Compare(a[:], b[:])
}

// A Scope is the space in which a key is unique.
type Scope struct {
	// Name is the consumer or the service.
	Name string
	// Topic is the topic, subject or route.
	Topic string
	// Tenant is optional.
	Tenant string
}

// ID returns the ID of key's record in this scope. Its prefix comes from SHA-256 over
// the name and the key, and the rest from SHA-256 over those, the topic and the tenant.
// The shared prefix lets [Store.Search] find a key without knowing its topic.
func (s Scope) ID(key string) driver.ID { return s.bounded().hash(key) }

// maxScopePart is the longest name, topic or tenant that a record holds whole.
const maxScopePart = 256

// bounded returns the scope as records hold it.
func (s Scope) bounded() Scope {
	return Scope{boundedPart(s.Name), boundedPart(s.Topic), boundedPart(s.Tenant)}
}

// boundedPart replaces the tail of a long part with a hash of the whole. The
// result is one byte over the limit, so it can't equal a part that was kept.
func boundedPart(part string) string {
	if len(part) <= maxScopePart {
		return part
	}
	sum := sha256.Sum256([]byte(part))
	tail := hex.EncodeToString(sum[:])
	return part[:maxScopePart+1-len(tail)] + tail
}

func (s Scope) hash(key string) driver.ID {
	var space [192]byte
	parts := appendText(appendText(space[:0], s.Name), key)
	prefix := sha256.Sum256(parts)
	whole := sha256.Sum256(appendText(appendText(parts, s.Topic), s.Tenant))

	var id driver.ID
	copy(id[:driver.IDPrefixSize], prefix[:])
	copy(id[driver.IDPrefixSize:], whole[:])
	return id
}

func appendText[T string | []byte](b []byte, text T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}
