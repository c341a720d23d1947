package canon

// A Method is the low bits of [Fingerprint.Settings]. A change to what a method
// hashes takes a new number, so that stored fingerprints go on matching.
type Method uint32

// The methods: of a body alone, and of a record key and a body.
const (
	MethodPayload Method = iota + 1
	MethodRecord
	// methodEvent is added to either for a CloudEvent that was rewritten before hashing.
	methodEvent Method = 2

	MethodBits = 4
)

// A Fingerprint tells whether two payloads under one key are the same. The zero
// value is absent, and matches every other.
type Fingerprint struct {
	// Settings identifies how Sum was made. It is zero for an absent fingerprint.
	Settings uint32
	Sum      [32]byte

	// bodySum is the Sum of a CloudEvent's body alone, which is what records from
	// before [methodEvent] hold. It is not stored.
	bodySum [32]byte
}

// Matches reports whether the payloads may be the same. Fingerprints that were
// made under different settings always match, so changing a setting is safe.
func (f Fingerprint) Matches(other Fingerprint) bool {
	return f.Settings == 0 || f.comparableSettings() != other.comparableSettings() ||
		f.Sum == other.Sum || f.isOfBody(other) || other.isOfBody(f)
}

// isOfBody reports whether f was made from nothing but the body of event.
func (f Fingerprint) isOfBody(event Fingerprint) bool {
	return !f.isOfEvent() && event.isOfEvent() && f.Sum == event.bodySum
}

func (f Fingerprint) isOfEvent() bool {
	how := Method(f.Settings % (1 << MethodBits))
	return how == MethodPayload+methodEvent || how == MethodRecord+methodEvent
}

// comparableSettings leaves out what the payload chose, or else a CloudEvent would
// pass for a duplicate of any other message.
func (f Fingerprint) comparableSettings() uint32 {
	if f.isOfEvent() {
		return f.Settings - uint32(methodEvent)
	}
	return f.Settings
}

// OfEvent returns the fingerprint of a CloudEvent, given that of its body and the
// sum of its structured form.
func OfEvent(body Fingerprint, sum [32]byte) Fingerprint {
	if sum == body.Sum {
		return body
	}
	return Fingerprint{Settings: body.Settings + uint32(methodEvent), Sum: sum, bodySum: body.Sum}
}
