// Package text reads what operators type, and prints what anyone may have sent.
package text

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

func unprintable(r rune) bool { return !strconv.IsPrint(r) }

// Safe returns s as one line that can't steer a terminal: unchanged if it is
// printable, and otherwise quoted with escapes.
func Safe(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, unprintable) {
		return s
	}
	return strconv.Quote(s)
}

// Lines is [Safe] for each line of s, with indent before all but the first.
func Lines(s, indent string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = Safe(line)
	}
	return strings.Join(lines, "\n"+indent)
}

// Short returns at most limit characters of s, and an ellipsis if there were more.
func Short(s string, limit int) string {
	for i := range s {
		if limit--; limit < 0 {
			return s[:i] + "…"
		}
	}
	return s
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

// Shell returns s as one word of a command that is safe to show and to paste.
func Shell(s string) string {
	switch safe := Safe(s); {
	case plainWord.MatchString(s):
		return s
	case safe == s:
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	default:
		return "$'" + strings.ReplaceAll(safe[1:len(safe)-1], "'", `\'`) + "'"
	}
}

// JSON encodes v on one line, and escapes what a terminal would act on although
// JSON allows it, such as U+009B and the marks that reverse text.
func JSON(v any) ([]byte, error) {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, err
	}
	line := make([]byte, 0, encoded.Len())
	for _, r := range encoded.String() {
		if r == '\n' || !unprintable(r) {
			line = utf8.AppendRune(line, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	return line, nil
}

// Plural returns a count with its noun.
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
