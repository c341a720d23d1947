package canon

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

const unicodeEscapeSize = len(`\u0000`)

// escapedText is text for a string that has escapes, or ends within the document's last word.
func (s *scanner) escapedText(start int) ([]byte, int) {
	data, decoded := s.data, s.decoded[:0]
	for {
		end := plainWords(data, start)
		for end < len(data) && data[end] >= ' ' && data[end] != '"' && data[end] != '\\' {
			end++
		}
		if len(decoded) == 0 && at(data, end) == '"' {
			return data[start:end], end + 1
		}
		decoded = append(decoded, data[start:end]...)
		if at(data, end) == '"' {
			s.decoded = decoded
			return decoded, end + 1
		}
		var size int
		if decoded, size = appendEscape(decoded, data[end:]); size == 0 {
			return nil, broken
		}
		start = end + size
	}
}

// shortEscapes has the meaning of each character that may follow a backslash by itself.
var shortEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// appendEscape decodes the escape that starts src. Its size is zero if there is none.
func appendEscape(dst, src []byte) (_ []byte, size int) {
	if len(src) < 2 || src[0] != '\\' {
		return dst, 0
	}
	if c := shortEscapes[src[1]]; c != 0 {
		return append(dst, c), 2
	}
	unit, ok := codeUnit(src)
	if !ok {
		return dst, 0
	}
	if !utf16.IsSurrogate(unit) {
		return utf8.AppendRune(dst, unit), unicodeEscapeSize
	}
	low, _ := codeUnit(src[unicodeEscapeSize:])
	if pair := utf16.DecodeRune(unit, low); pair != utf8.RuneError {
		return utf8.AppendRune(dst, pair), 2 * unicodeEscapeSize
	}
	// Half a pair keeps its value, in UTF-8's layout. U+FFFD would merge them all.
	return append(dst, 0xED, 0x80|byte(unit>>6&0x3F), 0x80|byte(unit&0x3F)), unicodeEscapeSize
}

func codeUnit(src []byte) (rune, bool) {
	if len(src) < unicodeEscapeSize || src[0] != '\\' || src[1] != 'u' {
		return 0, false
	}
	var unit [2]byte
	if _, err := hex.Decode(unit[:], src[2:unicodeEscapeSize]); err != nil {
		return 0, false
	}
	return rune(binary.BigEndian.Uint16(unit[:])), true
}

// CheckText reports text in a JSON document that encoding/json would replace with
// U+FFFD, which makes different values equal.
func CheckText(document []byte) error {
	if !utf8.Valid(document) {
		return errors.New("it isn't UTF-8")
	}
	for rest := document; ; {
		at := bytes.IndexByte(rest, '\\')
		if at < 0 {
			return nil
		}
		var space [utf8.UTFMax]byte
		text, size := appendEscape(space[:0], rest[at:])
		if !utf8.Valid(text) {
			return fmt.Errorf("%s is half of a surrogate pair", rest[at:at+size])
		}
		rest = rest[at+max(size, 1):]
	}
}
