package letter

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

const (
	idSize       = 20
	maxPlainName = 100
	maxNameHint  = 40
)

var (
	unsafeRune = regexp.MustCompile(`[^A-Za-z0-9_-]`)
	hashedName = regexp.MustCompile(`--[0-9a-f]{32}$`)
)

// IsID reports whether id has the form of a letter's ID, and so is safe in a subject.
func IsID(id string) bool {
	return len(id) == idSize && strings.Trim(id, "0123456789abcdef") == ""
}

// IsHashed reports whether name looks like the [Token] of another name.
func IsHashed(name string) bool { return hashedName.MatchString(name) }

// Token maps a consumer's name to at most 100 letters, digits, "_" and "-", which
// every broker takes in the name of a topic, stream or subject. A name of that
// form maps to itself, and any other gets a hash, so no two share a token.
func Token(name string) string {
	hint := unsafeRune.ReplaceAllLiteralString(name, "_")
	if hint == name && name != "" && len(name) <= maxPlainName && !IsHashed(name) {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return hint[:min(len(hint), maxNameHint)] + "--" + hex.EncodeToString(sum[:16])
}
