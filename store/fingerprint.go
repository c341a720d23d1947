package store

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
