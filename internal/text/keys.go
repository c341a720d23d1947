package text

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxLine = 1 << 20

// Keys yields the keys of a list that has one on each line, in UTF-8 or, after a
// byte order mark, UTF-16. It skips blank lines. Unless raw is set it trims each
// line, and stops at one that may not be the key as it was sent. A list with no
// key is an error, since that is what a failed export leaves.
func Keys(list io.Reader, raw bool) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		lines := bufio.NewScanner(transform.NewReader(list, encoding.BOMOverride(transform.Nop)))
		lines.Buffer(nil, maxLine)
		lines.Split(anyLineEnd)
		number, empty := 1, true
		for ; lines.Scan(); number++ {
			key := lines.Text()
			if !raw {
				key = strings.TrimFunc(key, isPadding)
				if doubt := doubtAbout(key); doubt != "" {
					yield("", fmt.Errorf("line %d, %q, %s, or pass --raw to take each line as it is", number, Short(key, 60), doubt))
					return
				}
			}
			if key == "" {
				continue
			}
			if empty = false; !yield(key, nil) {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield("", fmt.Errorf("line %d is over %d bytes: write one key a line", number, maxLine))
		} else if err != nil {
			yield("", err)
		} else if empty {
			yield("", errors.New("the list has no keys: check the export that made it"))
		}
	}
}

// isPadding includes the byte order marks of files that were joined, the
// zero-width space of pasted text, and the mark with which DOS ends a file.
func isPadding(r rune) bool {
	return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' || r == '\x1A'
}

var (
	tableRule   = regexp.MustCompile(`^[-+=|─┼┌┬┐├┤└┴┘ ]{3,}$|^-\[ RECORD `)
	rowCount    = regexp.MustCompile(`^\(\d+ [\pL ]+\)$|^\d+ rows? (in set|selected)`)
	roundedCell = regexp.MustCompile(`^\d([.,]\d+)?E\+\d+$`)
)

// doubtAbout says why a line looks like more than a key, or less. To mark it would
// leave the real key to run again.
func doubtAbout(key string) string {
	switch {
	case !utf8.ValidString(key) || strings.ContainsAny(key, "\x00\uFFFD"):
		return "is not UTF-8: save the list as UTF-8"
	case strings.ContainsFunc(key, unicode.IsControl):
		return "has a tab or a control character: export the key's column alone"
	case strings.ContainsAny(key, `"“”`) || strings.HasPrefix(key, "'"):
		return "is quoted: export the keys without quotes"
	case strings.HasPrefix(key, `\x`):
		return "is a bytea in hexadecimal: export convert_from(key, 'UTF8')"
	case tableRule.MatchString(key) || rowCount.MatchString(key):
		return "is part of a printed table: export the keys alone, as psql -At does"
	case strings.HasPrefix(key, "# ") || strings.HasPrefix(key, "```"):
		return "is a comment or a code fence: leave only the keys"
	case roundedCell.MatchString(key):
		return "is a number that a spreadsheet has rounded: export the keys as text"
	case strings.ContainsAny(key, ",;|│"):
		return "has a comma, a semicolon or a bar, and may be several columns: export the key's column alone"
	}
	return ""
}

// anyLineEnd splits at LF, CRLF or a lone CR.
func anyLineEnd(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && data[i] == '\r' && i+1 < len(data) && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}
