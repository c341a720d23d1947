package canon

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

// meaning is the slow model of a valid document, on encoding/json and math/big.
func meaning(data []byte) string {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return nextMeaning(decoder)
}

func nextMeaning(decoder *json.Decoder) string {
	token, _ := decoder.Token()
	switch token := token.(type) {
	case json.Number:
		return exactly(string(token))
	case json.Delim:
		var items [][2]string
		for decoder.More() {
			var name string
			if token == '{' {
				name = nextMeaning(decoder)
			}
			items = append(items, [2]string{name, nextMeaning(decoder)})
		}
		_, _ = decoder.Token()
		slices.SortStableFunc(items, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })
		return fmt.Sprint(token, items)
	}
	return fmt.Sprintf("%#v", token)
}

func exactly(number string) string {
	value, _ := new(big.Rat).SetString(number)
	return value.String()
}

// modelled reports whether the model is exact for data: encoding/json repairs
// strings, and math/big would spell out a long exponent.
func modelled(data []byte) bool {
	if !json.Valid(data) || longExponent.Match(data) {
		return false
	}
	text := meaning(data)
	return !strings.Contains(text, "\uFFFD") && !strings.Contains(text, "specversion")
}

// A writer spells one document in many ways: content decides what it says, and
// style how.
type writer struct{ content, style *rand.Rand }

func document(content, style uint64) []byte {
	return []byte(writer{rand.New(rand.NewPCG(content, 1)), rand.New(rand.NewPCG(style, 2))}.value(3))
}

func (w writer) value(depth int) string {
	var text string
	switch kind := w.content.IntN(3 + min(depth, 3)); kind {
	case 0:
		text = []string{"true", "false", "null"}[w.content.IntN(3)]
	case 1:
		text = w.number()
	case 2:
		text = w.text("")
	case 3:
		items := make([]string, w.content.IntN(4))
		for i := range items {
			items[i] = w.value(depth - 1)
		}
		text = "[" + strings.Join(items, ",") + w.space() + "]"
	default:
		items := make([]string, w.content.IntN(16))
		for i := range items {
			items[i] = w.space() + w.text(strconv.Itoa(i)) + w.space() + ":" + w.value(depth-1-w.content.IntN(2))
		}
		w.style.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
		text = "{" + strings.Join(items, ",") + w.space() + "}"
	}
	return w.space() + text + w.space()
}

func (w writer) space() string { return []string{"", "", " ", "\r\n\t"}[w.style.IntN(4)] }

func (w writer) number() string {
	sign, digits := []string{"", "-"}[w.content.IntN(2)], strconv.Itoa(1+w.content.IntN(120))
	exponent := (w.content.IntN(5) - 2) * w.content.IntN(15)
	padding := w.style.IntN(3)
	digits, exponent = digits+strings.Repeat("0", padding), exponent-padding
	switch point := w.style.IntN(len(digits) + 1); point {
	case len(digits):
	case 0:
		digits, exponent = "0.0"+digits, exponent+len(digits)+1
	default:
		digits, exponent = digits[:point]+"."+digits[point:], exponent+len(digits)-point
	}
	if exponent == 0 {
		return sign + digits
	}
	return fmt.Sprintf([]string{"%s%se%d", "%s%sE%+04d"}[w.style.IntN(2)], sign, digits, exponent)
}

func (w writer) text(suffix string) string {
	text := `"` + []string{"", "a_long_shared_prefix"}[w.content.IntN(2)]
	for range w.content.IntN(3) {
		alphabet := []rune("ab\"\\/\n\x00é\u2028😀")
		r := alphabet[w.content.IntN(len(alphabet))]
		if w.style.IntN(2) == 0 {
			quoted, _ := json.Marshal(string(r))
			text += string(quoted[1 : len(quoted)-1])
			continue
		}
		for _, unit := range utf16.Encode([]rune{r}) {
			text += fmt.Sprintf([]string{`\u%04x`, `\u%04X`}[w.style.IntN(2)], unit)
		}
	}
	return text + suffix + `"`
}
