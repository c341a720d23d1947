package ops

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/redact"
	"github.com/semel-go/semel/internal/text"
)

// maxGroups bounds the memory of a [Tally] whose errors are all unlike.
const maxGroups = 500

// A kind is what the letters of a group share.
type kind struct {
	reason  consumer.Reason
	pattern string
}

func kindOf(l *consumer.Letter) kind { return kind{l.Reason, Pattern(l.Error)} }

func (k kind) id() string {
	sum := sha256.Sum256([]byte(string(k.reason) + " " + k.pattern))
	return hex.EncodeToString(sum[:8])
}

// Pattern returns what similar errors have in common: the first line, with an ellipsis in place
// of each quotation and each word that has a digit. A status or an error's code stays.
func Pattern(errorText string) string {
	const longest, blank = 200, "…"
	line, _, _ := strings.Cut(errorText, "\n")
	rest := text.Short(redact.Text(line), longest)
	var pattern strings.Builder
	for previous := ""; rest != ""; {
		token, isWord := firstToken(rest)
		rest = rest[len(token):]
		switch {
		case isWord && strings.ContainsAny(token, "0123456789") && !isCode(previous, token):
			pattern.WriteString(blank)
		case token[0] == '"':
			pattern.WriteString(`"` + blank + `"`)
		default:
			pattern.WriteString(token)
		}
		if isWord {
			previous = token
		}
	}
	return strings.ToValidUTF8(pattern.String(), "\uFFFD")
}

// firstToken returns the word, the quotation or the byte with which s starts.
func firstToken(s string) (token string, isWord bool) {
	if s[0] == '"' {
		if end := strings.IndexByte(s[1:], '"'); end >= 0 {
			return s[:end+2], false
		}
		return s, false
	}
	end := strings.IndexFunc(s, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./@", r)
	})
	switch {
	case end < 0:
		return s, true
	case end == 0:
		return s[:1], false
	}
	return s[:end], true
}

func isCode(previous, word string) bool {
	const longestCode = 5
	return len(word) <= longestCode &&
		slices.Contains([]string{"status", "code", "http", "sqlstate", "answered", "returned"}, strings.ToLower(previous))
}

// A Group is the letters that share a reason and a [Pattern].
type Group struct {
	ID      string          `json:"id"`
	Reason  consumer.Reason `json:"reason"`
	Pattern string          `json:"pattern"`
	Count   int             `json:"count"`
	Newest  time.Time       `json:"newest"`
}

// A Tally sorts letters into groups. The zero value is ready for use.
type Tally struct {
	groups map[kind]*Group
}

// Add counts a letter, and returns the ID of its group. After some hundreds of groups,
// a letter that would start another is in none.
func (t *Tally) Add(l *consumer.Letter) (group string) {
	k := kindOf(l)
	g := t.groups[k]
	if g == nil {
		if len(t.groups) == maxGroups {
			return ""
		}
		if g = (&Group{ID: k.id(), Reason: k.reason, Pattern: k.pattern}); t.groups == nil {
			t.groups = map[kind]*Group{}
		}
		t.groups[k] = g
	}
	if g.Count++; l.Time.After(g.Newest) {
		g.Newest = l.Time
	}
	return g.ID
}

// Groups returns the groups, largest first.
func (t *Tally) Groups() []Group {
	groups := make([]Group, 0, len(t.groups))
	for _, g := range t.groups {
		groups = append(groups, *g)
	}
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.ID, b.ID)) })
	return groups
}
