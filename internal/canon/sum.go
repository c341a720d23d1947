package canon

import "crypto/sha256"

// What is hashed is a stored format: the context with its length, a form, and then
// the raw bytes or what an encoder makes of the document.
const (
	formRaw        = 'r'
	formJSON       = 'j'
	formCloudEvent = 'e'
)

// Sum digests a body, together with some context that is taken as it is.
//
// JSON counts by its meaning, less the places that the ignore patterns name, and
// a structured CloudEvent by its type, subject and data. Anything else counts
// byte for byte, as does JSON with nesting over [MaxDepth] or an exponent of over
// 18 digits.
func Sum(context, body []byte, ignore []string) (sum [sha256.Size]byte) {
	out := appendSized(make([]byte, 0, len(context)+2*len(body)+64), context) // Sorting needs twice the size.

	var e encoder
	encoded, ok := e.encode(append(out, formJSON), body, ignore, asPlainUnlessVersioned)
	if !ok && e.mayBeEvent() {
		if encoded, ok = e.encode(append(out, formCloudEvent), body, ignore, asEvent); !ok {
			encoded, ok = e.encode(append(out, formJSON), body, ignore, asPlain)
		}
	}
	if ok {
		return sha256.Sum256(encoded)
	}

	hash := sha256.New()
	hash.Write(append(out, formRaw))
	hash.Write(body)
	hash.Sum(sum[:0])
	return sum
}

// IsJSON reports whether [Sum] can count body by its meaning. It can an empty one.
func IsJSON(body []byte) bool {
	var s scanner
	s.reset(body)
	return len(body) == 0 || s.endsAt(s.skip(0))
}

// EncodingAdvice goes with the mismatch of a body that isn't JSON.
const EncodingAdvice = "the body isn't JSON, so it may be another encoding of the same value, such as a protobuf map in another " +
	"order or a new schema ID: decode it and the first copy, and if they are equal, discard it and set Fingerprint.Normalize"
