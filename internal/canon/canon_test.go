package canon

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var longExponent = regexp.MustCompile(`[0-9][eE][-+]?0*[1-9][0-9]{3}`)

func sumOf[T string | []byte](body T, ignore ...string) [32]byte {
	return Sum(nil, []byte(body), ignore)
}

func TestSumFollowsMeaningAndNotSpelling(t *testing.T) {
	meanings := map[[32]byte]string{}
	for content := range uint64(400) {
		first := document(content, 0)
		require.True(t, json.Valid(first), "%s", first)
		sum := sumOf(first)
		for style := range uint64(3) {
			other := document(content, 1+style+content)
			require.Equal(t, sum, sumOf(other), "%s\n%s", first, other)
		}
		if earlier, seen := meanings[sum]; seen {
			require.Equal(t, earlier, meaning(first))
		}
		meanings[sum] = meaning(first)
	}
	assert.Greater(t, len(meanings), 200)
}

func TestAnyChangedDigitChangesTheSum(t *testing.T) {
	changes := 0
	for content := range uint64(60) {
		original := document(content, content)
		meant, sum := meaning(original), sumOf(original)
		for i := 0; i < len(original); i += 1 + len(original)/40 {
			changed := bytes.Clone(original)
			changed[i] = '7'
			if !modelled(changed) {
				continue
			}
			changes++
			require.Equal(t, meant == meaning(changed), sum == sumOf(changed), "%s\n%s", original, changed)
		}
	}
	assert.Greater(t, changes, 200)
}

func TestLookalikesHaveDifferentSums(t *testing.T) {
	seen := map[[32]byte]string{}
	for _, body := range []string{
		``, ` `, `null`, `"null"`, `0`, `""`, `[]`, `{}`, `[[]]`, `[[],[]]`, `[[[]]]`, `[1,2]`, `[2,1]`, `[12]`, `1`, `-1`, `"1"`,
		`9007199254740992`, `9007199254740993`, `0.1`, `0.10000000000000000000000001`, `1e400`, `1e401`, `1e-400`,
		`1e9999999999999999999`, `1e9999999999999999998`, `["a","b"]`, `["ab"]`, `{"a":"b"}`, `{"ab":""}`, `{"A":"b"}`,
		`{"a":null}`, `{"a":2}`, `{"a":1,"a":2}`, `{"a":2,"a":1}`, `"\ud800"`, `"\ud801"`, `"\ufffd"`, "\"\xfe\"", "\"\xff\"",
		`"é"`, `"e\u0301"`, `{"a":2} x`, `{"a":2}{"a":3}`, `{"a":2}{"a":4}`, "{\"a\":2}\x00", "#1;",
	} {
		sum := sumOf(body)
		require.NotContains(t, seen, sum, "%q and %q", seen[sum], body)
		seen[sum] = body
	}
}

func TestIgnoredPlacesDoNotCount(t *testing.T) {
	for _, c := range []struct{ pattern, body, same, other string }{
		{"at", `{"at":1,"n":{"at":1}}`, `{"n":{"at":1}}`, `{"at":1,"n":{"at":2}}`},
		{"a.b", `{"a":{"b":1,"bb":1}}`, `{"a":{"b":[2],"bb":1}}`, `{"a":{"b":1,"bb":2}}`},
		{`a\.b`, `{"a.b":1,"a":{"b":1}}`, `{"a.b":2,"a":{"b":1}}`, `{"a.b":1,"a":{"b":2}}`},
		{"l.*.at", `{"l":[{"at":1},{"at":1,"n":1}]}`, `{"l":[{},{"at":2,"n":1}]}`, `{"l":[{"at":1},{"at":1,"n":2}]}`},
		{"1", `[1,2,3]`, `[1,9,3]`, `[1,2,9]`},
		{`\*`, `{"*":1,"a":1}`, `{"*":2,"a":1}`, `{"*":1,"a":2}`},
	} {
		require.NoError(t, CheckPattern(c.pattern))
		assert.Equal(t, sumOf(c.body, "x.y", c.pattern), sumOf(c.same, c.pattern), c.pattern)
		assert.NotEqual(t, sumOf(c.body, c.pattern), sumOf(c.other, c.pattern), c.pattern)
	}
}

func TestNestingPastTheLimitCountsAsBytes(t *testing.T) {
	nested := func(depth int, core string) string {
		return strings.Repeat(`{"b":0,"a":`, depth) + core + strings.Repeat("}", depth)
	}
	assert.Equal(t, sumOf(nested(MaxDepth, "1")), sumOf(nested(MaxDepth, "1.0")))
	assert.NotEqual(t, sumOf(nested(MaxDepth, "1")), sumOf(nested(MaxDepth, "2")))
	assert.NotEqual(t, sumOf(nested(MaxDepth+1, "1")), sumOf(nested(MaxDepth+1, "1.0")))
	_, err := Lookup(bytes.Repeat([]byte("["), 1<<20), "0")
	assert.ErrorIs(t, err, ErrNotJSON)
}

func TestDeepBodiesAreNotMovedAtEveryLevel(t *testing.T) {
	var e encoder
	out, ok := e.encode(nil, []byte(strings.Repeat(`{"b":0,"a":`, 1000)+`"`+strings.Repeat("x", 1<<16)+`"`+strings.Repeat("}", 1000)), nil, asPlain)
	require.True(t, ok)
	assert.Less(t, len(out), 2*maxInlineObject)
}

func TestASmallBodyIsSummedWithOneAllocation(t *testing.T) {
	body := []byte(`{"cents":1250,"items":[{"sku":"KB-2041","price":19.95}],"account":"a1"}`)
	assert.EqualValues(t, 1, testing.AllocsPerRun(10, func() { Sum(body[:4], body, nil) }))
}

func TestWideObjectsSortLikeNarrowOnes(t *testing.T) {
	const width = 20_000
	up, down := make([]string, width), make([]string, width)
	for i := range width {
		up[i] = fmt.Sprintf(`"a_long_shared_prefix_%d":%d`, i, i)
		down[width-1-i] = up[i]
	}
	assert.Equal(t, sumOf("{"+strings.Join(up, ",")+"}"), sumOf("{"+strings.Join(down, ",")+"}"))
}

func TestRepeatedNamesKeepTheirOrderAtAnyWidth(t *testing.T) {
	for _, width := range []int{1, 62, 63, 256} {
		var e encoder
		out, ok := e.encode(nil, []byte(`{"a":1,`+strings.Repeat(`"b":0,`, width)+`"a":2}`), nil, asPlain)
		require.True(t, ok)
		assert.Equal(t, "{\"\x01a#1;\"\x01a#2;"+strings.Repeat("\"\x01b#0;", width)+"}", string(out))
	}
}

func TestStringsOfEveryLengthAreEncodedAlike(t *testing.T) {
	for length := range 150 {
		text := strings.Repeat("!é#", length)[:length] + "a"
		encoded := string(appendSized([]byte(`"`), []byte(text)))
		for _, spelt := range []string{text, text[:length] + `\u0061`} {
			var e encoder
			out, ok := e.encode(make([]byte, 0, length), fmt.Appendf(nil, `{"%s":"%[1]s","":"%[1]s"}`, spelt), nil, asPlain)
			require.True(t, ok)
			require.Equal(t, "{\"\x00"+encoded+encoded+encoded+"}", string(out))
		}
	}
}

func TestOnlyAWholeEnvelopeIsLeftOut(t *testing.T) {
	for envelope, isEvent := range map[string]bool{
		`"specversion":"1.0","source":"s","id":"i"`:                           true,
		`"id":"\u0069","source":"\u0073","spec\u0076ersion":1.0`:              true,
		`"x":1e9999999999999999999,"specversion":"1.0","source":"s","id":"i"`: true,
		`"specversion":"1.0","source":"s"`:                                    false,
		`"specversion":"1.0","source":"s","id":"i","id":"i"`:                  false,
		`"inner":{"specversion":"1.0","source":"s","id":"i"}`:                 false,
	} {
		body := `{"data":1,"time":1,` + envelope + `}`
		assert.Equal(t, sumOf(body), sumOf(`{`+envelope+`,"time":1,"data":1.0}`), envelope)
		assert.Equal(t, isEvent, sumOf(body) == sumOf(`{"data":1,"time":2,`+envelope+`}`), envelope)
		source, id, ok := CloudEvent([]byte(body))
		if assert.Equal(t, isEvent, ok, envelope); ok {
			assert.Equal(t, "s i", source+" "+id)
		}
	}
}

func TestEachNumberHasOneSpelling(t *testing.T) {
	for written, want := range map[string]string{
		"0": "0", "-0.0e7": "0", "100": "100", "1E+2": "100", "100.00": "100", "-12.50": "-12.5", "125e-1": "12.5",
		"-0": "0", "-0.00": "0", "0.50": "0.5", "10.0": "10", "-7": "-7", "0.0000000000000000000001": "1e-22",
		"0.00125e1": "0.0125", "1e20": "100000000000000000000", "1000000000000000000000": "1e21", "1e-22": "1e-22",
		"123456789012345678901234567890": "123456789012345678901234567890", "15e999999999999999999": "15e999999999999999999",
	} {
		got, err := Lookup([]byte("["+written+"]"), "0")
		require.NoError(t, err, written)
		assert.Equal(t, want, got, written)
	}
}

func TestMalformedPathsAreRefusedWithTheCure(t *testing.T) {
	for _, path := range []string{"", ".a", "a.", "a..b", `a\`, "$.id", "/order/id", "items[0].id", " id", "a. b", "a.*"} {
		assert.ErrorContains(t, CheckPath(path), `write it as "items.0.sku"`, path)
	}
	for _, path := range []string{"$id", "first name", `a\[0]`, `\/a`, `\$`, `a\\`, `a\ `, "naïve.0"} {
		assert.NoError(t, CheckPath(path), path)
	}
}

func FuzzSum(f *testing.F) {
	f.Add([]byte(`{"b":[1.50,null],"a":"\u00e9\n"}`), []byte(` {"a":"é\u000A", "b":[15e-1,null]}`))
	f.Add([]byte(`{"a":{"b":true}}`), []byte(`{"a":{},"b":true}`))
	f.Add([]byte(`{"a":1,"a":"\ud83d\ude00"}`), []byte(`[01,1.,"\x",tru]`))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		var s scanner
		s.reset(a)
		require.Equal(t, json.Valid(bytes.TrimPrefix(a, []byte("\uFEFF"))), s.endsAt(s.skip(0)))
		if sumA, sumB := sumOf(a), sumOf(b); modelled(a) && modelled(b) {
			require.Equal(t, meaning(a) == meaning(b), sumA == sumB)
			var indented bytes.Buffer
			require.NoError(t, json.Indent(&indented, a, "", " "))
			require.Equal(t, sumA, sumOf(indented.Bytes()))
		}
	})
}

func FuzzNumber(f *testing.F) {
	for _, seed := range []string{"0", "-0.010e+02", "1200", "5e-25", "1e21", "0.5", "1e", "-"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		spell := func(number string) (string, bool) {
			s := scanner{data: []byte(number)}
			text, end := s.numeral(0)
			return string(text), end == len(number)
		}
		text, ok := spell(written)
		if !ok || longExponent.MatchString(written) {
			return
		}
		require.Equal(t, exactly(written), exactly(text))
		if !strings.ContainsAny(written, "eE") {
			scaled, _ := spell(written + "e0")
			require.Equal(t, text, scaled)
		}
		again, _ := spell(text)
		require.Equal(t, text, again)
	})
}

func FuzzLookup(f *testing.F) {
	f.Add("order", "id", `a\.b.0`)
	f.Add("a.b", `*\`, "*.")
	f.Add("$", "é [0]", `\`)
	f.Fuzz(func(t *testing.T, outer, inner, anyPath string) {
		body, err := Marshal(map[string][]map[string]string{outer: {{}, {inner: "found", inner + "x": "other"}}})
		if err != nil || outer == "" || inner == "" {
			return
		}
		escape := strings.NewReplacer(`\`, `\\`, ".", `\.`, "*", `\*`, "[", `\[`, "$", `\$`, "/", `\/`, " ", `\ `)
		text, err := Lookup(body, escape.Replace(outer)+".1."+escape.Replace(inner))
		require.NoError(t, err)
		require.Equal(t, "found", text)

		if text, err = Lookup(body, anyPath); err == nil && CheckPath(anyPath) == nil {
			require.Contains(t, []string{"found", "other"}, text)
			require.NotEqual(t, sumOf(body), sumOf(body, anyPath), "what a path finds, it can ignore")
		}
	})
}

func FuzzEvent(f *testing.F) {
	f.Add("paid", "a\"\xff", []byte(`{"a":"\ud800"}`))
	f.Add("", "", []byte("\x00\\"))
	f.Fuzz(func(t *testing.T, eventType, subject string, data []byte) {
		_ = CheckText(data)
		_, _ = EncodedEvent(data)
		doc := Event{eventType, subject, data}.Structured()
		require.True(t, IsEventOfType(doc, eventType))
		if event, encoded := EncodedEvent(doc); encoded {
			require.Equal(t, Event{eventType, subject, data}, event)
		}
	})
}
