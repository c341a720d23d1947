package semelhttp

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStoredResponsesKeepTheirForm(t *testing.T) {
	const stored = "semelhttp/1 201\r\nA: 1\r\nA: 2\r\nLocation: /p/1\r\n\r\n\r\n\x00\xff"
	r := response{status: 201, header: http.Header{"Location": {"/p/1"}, "A": {"1", "2"}}}
	r.body.WriteString("\r\n\x00\xff")
	assert.Equal(t, stored, string(r.encode(nil)))
	back, err := decodeResponse([]byte(stored))
	require.NoError(t, err)
	assert.Equal(t, []any{r.status, r.header, r.body.Bytes()}, []any{back.status, back.header, back.body.Bytes()})
}

func FuzzResponseComesBack(f *testing.F) {
	f.Add("text", []byte("semelhttp/1 200\r\n\r\n"))
	f.Add("a\r\nB: c", []byte(" \n"))
	f.Add("\x00\x7f\xff", []byte{})
	f.Fuzz(func(t *testing.T, value string, body []byte) {
		_, _ = decodeResponse(body)
		for _, header := range []http.Header{{}, {"A": {value}}} {
			r := response{status: 200, header: header}
			r.body.Write(body)
			back, err := decodeResponse(r.encode(nil))
			if err != nil {
				require.True(t, strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }), "no client takes such a header")
				continue
			}
			assert.Equal(t, string(body), back.body.String())
			assert.Len(t, back.header, len(header))
		}
	})
}

func TestKeysAreStructuredStringsOrBare(t *testing.T) {
	for value, want := range map[string]string{
		`"k1"`: "k1", `k1`: "k1", `"a\"b\\ ,"`: `a"b\ ,`, `"k1";v=1`: "k1",
		`"k1`: "", `"a", "b"`: "", `a, b`: "", `""`: "", `"a\n"`: "", `"a\`: "", "é": "",
	} {
		assert.Equal(t, want, parseKey(value), value)
	}
}

func FuzzKeyComesBackFromItsQuotes(f *testing.F) {
	f.Add(`"a\"b"`)
	f.Fuzz(func(t *testing.T, value string) {
		key := parseKey(value)
		assert.Equal(t, key, parseKey(`"`+strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(key)+`"`))
	})
}
