package text_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/store"
)

func readKeys(list string, raw bool) (keys []string, err error) {
	for key, err := range text.Keys(strings.NewReader(list), raw) {
		if err != nil {
			return keys, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func TestListsAsPeopleSaveThemGiveTheSameKeys(t *testing.T) {
	const windows = "a-1\r\nb ü\r\n\r\nc\r\n"
	lists := []string{"a-1\nb ü\nc", windows, "\uFEFF" + windows, "a-1\rb ü\rc\r", "\n  a-1 \t\n \n\uFEFFb ü\u00a0\nc\n\x1a"}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		list, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows)
		require.NoError(t, err)
		lists = append(lists, list)
	}
	for _, list := range lists {
		keys, err := readKeys(list, false)
		require.NoError(t, err)
		assert.Equal(t, []string{"a-1", "b ü", "c"}, keys, "%q", list)
	}
}

func TestADoubtfulLineIsRefusedUnlessRaw(t *testing.T) {
	for line, cure := range map[string]string{"b\xfc": "as UTF-8", "b\x00c\x00": "as UTF-8", "b\t2026": "column alone", `"b"`: "without quotes"} {
		_, err := readKeys("a\r\n\r\n"+line+"\n", false)
		require.ErrorContains(t, err, "line 3")
		require.ErrorContains(t, err, cure)
		keys, err := readKeys(" a\r\n\r\n"+line+"\n", true)
		require.NoError(t, err)
		assert.Equal(t, []string{" a", line}, keys)
	}
	_, err := readKeys(strings.Repeat("k", 2<<20), false)
	require.ErrorContains(t, err, "one key a line")
	_, err = readKeys("\uFEFF\r\n", false)
	assert.ErrorContains(t, err, "no keys")
}

func TestAnExportThatIsMoreThanTheKeysIsRefusedWithItsCause(t *testing.T) {
	for list, cause := range map[string]string{
		"a,2026-01-01\nb,2026-01-02\n":                "several columns",
		"a;2026-01-01\n":                              "several columns",
		"a|2026-01-01\n":                              "several columns",
		" key \n-----\n a\n b\n(2 rows)\n":            "psql -At",
		" key \n─────\n a\n":                          "psql -At",
		"key\na\n(1 row)\n":                           "psql -At",
		"key\na\nb\n(2 Zeilen)\n":                     "psql -At",
		"-[ RECORD 1 ]\nkey | a\n":                    "psql -At",
		"+-----+\n| key |\n+-----+\n| a   |\n+-----+": "printed table",
		"# Exported today\na":                         "comment",
		`{"key":"a"}`:                                 "quoted",
		`\x6162`:                                      "convert_from",
		"1.23457E+17\n":                               "spreadsheet",
	} {
		_, err := readKeys(list, false)
		assert.ErrorContains(t, err, cause, list)
	}
	keys, err := readKeys("/shop|1\n", true)
	require.NoError(t, err)
	assert.Equal(t, []string{"/shop|1"}, keys)
}

func FuzzKeysAreWholeLines(f *testing.F) {
	f.Add("a\r\n\rb\n", false)
	f.Add("a\r\r", true)
	f.Add("\xff\xfea\x00\n", true)
	f.Fuzz(func(t *testing.T, list string, raw bool) {
		keys, _ := readKeys(list, raw)
		for _, key := range keys {
			assert.NotEmpty(t, key)
			assert.False(t, strings.ContainsAny(key, "\r\n"), "%q", key)
		}
	})
}

func TestDurationsTakeDays(t *testing.T) {
	const day = 24 * time.Hour
	for typed, want := range map[string]time.Duration{
		"7d": 7 * day, "1d12h": 36 * time.Hour, "1.5d": 36 * time.Hour, " 30 days": 30 * day, "90m": 90 * time.Minute, "forever": store.Forever,
	} {
		var d text.Duration
		require.NoError(t, d.Set(typed))
		assert.Equal(t, want, time.Duration(d), typed)
	}
	for _, typed := range []string{"", "7", "d", "0d", "-1h", "-1d", "1d-1h", "1d5", "999999d", "1..d"} {
		assert.Error(t, new(text.Duration).Set(typed), typed)
	}
	assert.Equal(t, "2d3h", text.Duration(51*time.Hour+time.Minute).String())
}

func FuzzDurationIsPositiveOrRefused(f *testing.F) {
	f.Add("106751d23h")
	f.Add("106751d24h")
	f.Fuzz(func(t *testing.T, typed string) {
		if d := new(text.Duration); d.Set(typed) == nil {
			assert.Positive(t, int64(*d))
		}
	})
}

func FuzzOutputIsPrintableAndLosesNothing(f *testing.F) {
	f.Add("plain ü <b>")
	f.Add("\x1b[2J\u009b\u202e\x7f\U000E0001\n")
	f.Add("\xff")
	f.Fuzz(func(t *testing.T, s string) {
		line, err := text.JSON(s)
		require.NoError(t, err)
		for _, shown := range []string{text.Safe(s), text.Shell(s), strings.TrimSuffix(string(line), "\n")} {
			assert.True(t, utf8.ValidString(shown))
			assert.False(t, strings.ContainsFunc(shown, func(r rune) bool { return !strconv.IsPrint(r) }), "%q", shown)
		}
		var back string
		require.NoError(t, json.Unmarshal(line, &back))
		assert.Equal(t, string([]rune(s)), back)
	})
}

func TestSuggestedWordsStayOneWord(t *testing.T) {
	for word, want := range map[string]string{"pay.eu-1": "pay.eu-1", "": "''", "it's $x": `'it'\''s $x'`, "a'\n": `$'a\'\n'`} {
		assert.Equal(t, want, text.Shell(word))
	}
}
