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

// number checks the number at i, and says where its parts end. The sign and the digits that
// count end at decimal, which leaves out the zeros that close a fraction. Any exponent is
// from exponent to end.
func number(data []byte, i int) (decimal, exponent, end int) {
	if at(data, i) == '-' {
		i++
	}
	if at(data, i) == '0' {
		i++
	} else {
		i = digits(data, i)
	}
	decimal = i
	if at(data, i) == '.' {
		i = digits(data, i+1)
		for decimal = i; at(data, decimal-1) == '0'; {
			decimal--
		}
		if at(data, decimal-1) == '.' {
			decimal--
		}
	}
	exponent = i
	if at(data, i)|0x20 == 'e' {
		if sign := at(data, i+1); sign == '+' || sign == '-' {
			i++
		}
		i = digits(data, i+1)
	}
	return decimal, exponent, i
}

// digits passes one digit or more.
func digits(data []byte, start int) int {
	i := start
	for uint(i) < uint(len(data)) && data[i]-'0' <= 9 {
		i++
	}
	if i == start {
		return broken
	}
	return i
}

// numeral reads the number at i and returns the one spelling of its exact value: 100 for
// 1e2 and 100.0, and 0 for -0. It fails on an exponent that is too long. The result lasts
// until the next string or number.
func (s *scanner) numeral(i int) ([]byte, int) {
	decimalEnd, exponent, end := number(s.data, i)
	if end == broken {
		return nil, broken
	}
	decimal := s.data[i:decimalEnd]
	if exponent == end && len(decimal) <= len(zeros) && string(decimal) != "-0" {
		return decimal, end
	}
	power, ok := parseExponent(s.data[exponent:end])
	if !ok {
		return nil, broken
	}
	s.decoded = appendScaled(s.decoded[:0], decimal, power)
	return s.decoded, end
}

// appendScaled appends the one spelling of decimal times 10^exponent.
func appendScaled(dst, decimal []byte, exponent int64) []byte {
	unsigned, negative := bytes.CutPrefix(decimal, []byte("-"))
	whole, fraction, _ := bytes.Cut(unsigned, []byte("."))

	// From here on the value is whole and fraction as one integer, times 10^exponent.
	if len(fraction) > 0 {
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
