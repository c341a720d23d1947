package canon

import (
	"bytes"
	"slices"
	"strconv"
)

const (
	// maxExponentDigits keeps the arithmetic on an exponent within int64.
	maxExponentDigits = 18
	// zeros is the most padding that a number gets before it takes an exponent.
	zeros = "00000000000000000000"
)

// number checks the number at hand and returns it as written.
func (s *scanner) number() []byte {
	start := s.pos
	s.accept('-')
	if !s.accept('0') {
		s.digits()
	}
	if s.accept('.') {
		s.digits()
	}
	if s.accept('e') || s.accept('E') {
		if !s.accept('+') {
			s.accept('-')
		}
		s.digits()
	}
	return s.data[start:s.pos]
}

func (s *scanner) accept(c byte) bool {
	if s.pos < len(s.data) && s.data[s.pos] == c {
		s.pos++
		return true
	}
	return false
}

// digits passes one digit or more.
func (s *scanner) digits() {
	count := countDigits(s.data[s.pos:])
	if s.pos += count; count == 0 {
		s.fail()
	}
}

func countDigits(b []byte) int {
	for i, c := range b {
		if c < '0' || c > '9' {
			return i
		}
	}
	return len(b)
}

// appendNumber reads the number at hand and appends the one spelling of its exact
// value: 100 for 1e2 and 100.0, and 0 for -0. It fails on an exponent that is too long.
func (s *scanner) appendNumber(dst []byte) []byte {
	if usual := s.data[s.pos:]; len(usual) > 0 && usual[0] != '0' {
		// A short 1995 or 19.95 is spelt right already.
		n := countDigits(usual)
		if n > 0 && n < len(usual) && usual[n] == '.' {
			if n += 1 + countDigits(usual[n+1:]); usual[n-1] == '0' || usual[n-1] == '.' {
				n = 0
			}
		}
		if n > 0 && n <= len(zeros) && n < len(usual) && usual[n]|0x20 != 'e' {
			s.pos += n
			return append(dst, usual[:n]...)
		}
	}
	written := s.number()
	if s.failed {
		return dst
	}

	unsigned, negative := bytes.CutPrefix(written, []byte("-"))
	whole, rest := cutDigits(unsigned)
	fraction, rest := cutDigits(bytes.TrimPrefix(rest, []byte(".")))
	exponent, ok := parseExponent(rest)
	if !ok {
		s.fail()
		return dst
	}

	// From here on the value is whole and fraction as one integer, times 10^exponent.
	if fraction = bytes.TrimRight(fraction, "0"); len(fraction) > 0 {
		exponent -= int64(len(fraction))
	} else {
		trimmed := bytes.TrimRight(whole, "0")
		whole, exponent = trimmed, exponent+int64(len(whole)-len(trimmed))
	}
	if whole = bytes.TrimLeft(whole, "0"); len(whole) == 0 {
		if fraction = bytes.TrimLeft(fraction, "0"); len(fraction) == 0 {
			return append(dst, '0')
		}
	}
	if negative {
		dst = append(dst, '-')
	}
	return placePoint(append(append(dst, whole...), fraction...), len(dst), exponent)
}

func cutDigits(b []byte) (digits, rest []byte) {
	n := countDigits(b)
	return b[:n], b[n:]
}

// parseExponent takes what follows a number's digits: nothing, or such as "E+07".
func parseExponent(b []byte) (int64, bool) {
	digits := bytes.TrimLeft(b, "eE+-0")
	if len(digits) > maxExponentDigits {
		return 0, false
	}
	var exponent int64
	for _, c := range digits {
		exponent = exponent*10 + int64(c-'0')
	}
	if len(b) > 1 && b[1] == '-' {
		exponent = -exponent
	}
	return exponent, true
}

// placePoint scales the integer in dst[start:] by 10^exponent.
func placePoint(dst []byte, start int, exponent int64) []byte {
	const maxPadding = int64(len(zeros))
	switch beforePoint := int64(len(dst)-start) + exponent; {
	case exponent > maxPadding || beforePoint < -maxPadding:
		return strconv.AppendInt(append(dst, 'e'), exponent, 10)
	case exponent >= 0:
		return append(dst, zeros[:exponent]...)
	case beforePoint > 0:
		return slices.Insert(dst, start+int(beforePoint), '.')
	default:
		return slices.Insert(dst, start, []byte(("0." + zeros)[:2-beforePoint])...)
	}
}
