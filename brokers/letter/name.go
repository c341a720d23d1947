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

var hashedName = regexp.MustCompile(`--[0-9a-f]{32}$`)

func isUnsafe(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '-'
}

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
	if name != "" && len(name) <= maxPlainName && !strings.ContainsFunc(name, isUnsafe) && !IsHashed(name) {
		return name
	}
	hint := strings.Map(func(r rune) rune {
		if isUnsafe(r) {
			return '_'
		}
		return r
	}, name)
	sum := sha256.Sum256([]byte(name))
	return hint[:min(len(hint), maxNameHint)] + "--" + hex.EncodeToString(sum[:16])
}
