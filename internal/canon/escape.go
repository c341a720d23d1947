package canon

import (
	"encoding/binary"
	"encoding/hex"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const unicodeEscapeSize = len(`\u0000`)

// escapedText finishes a string whose first plain run is data[start:end].
func (s *scanner) escapedText(start, end int) []byte {
	s.decoded = s.decoded[:0]
	for end < len(s.data) {
		s.decoded = append(s.decoded, s.data[start:end]...)
		if s.data[end] == '"' {
			s.pos = end + 1
			return s.decoded
		}
		var size int
		if s.decoded, size = appendEscape(s.decoded, s.data[end:]); size == 0 {
			break
		}
		start = end + size
		end = plainEnd(s.data, start)
	}
	s.fail()
	return nil
}

// appendEscape decodes the escape that starts src. Its size is zero if there is none.
func appendEscape(dst, src []byte) (_ []byte, size int) {
	if len(src) < 2 || src[0] != '\\' {
		return dst, 0
	}
	if i := strings.IndexByte(`"\/bfnrt`, src[1]); i >= 0 {
		return append(dst, "\"\\/\b\f\n\r\t"[i]), 2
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
