package ops

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/consumer"
)

func TestSimilarErrorsShareAPattern(t *testing.T) {
	for errorText, want := range map[string]string{
		"charge 1250 cents to acct-7: declined":                 "charge … cents to …: declined",
		`no customer "Ann Lee" (0b1e6c1e-77aa-4f0e)`:            `no customer "…" (…)`,
		"dial tcp 10.0.0.7:5432: i/o timeout":                   "dial tcp …:…: i/o timeout",
		"status 503 after 1.2s":                                 "status 503 after …",
		"duplicate key (SQLSTATE 23505)":                        "duplicate key (SQLSTATE 23505)",
		"panic: nil map\ngoroutine 17 [running]":                "panic: nil map",
		"größe → 12 \xff":                                       "größe → … \uFFFD",
		"dial postgres://app:secret@db/shop: connection closed": "dial postgres://app:xxxxx@db/shop: connection closed",
	} {
		assert.Equal(t, want, Pattern(errorText))
	}
}

func TestGroupsAreBoundedAndSelectWhatTheyCount(t *testing.T) {
	var tally Tally
	letters := []*consumer.Letter{{Error: "timeout 1"}, {Error: "timeout 2"}, {Error: "timeout 3", Reason: consumer.ReasonPermanent}}
	for n := range 2 * maxGroups {
		letters = append(letters, &consumer.Letter{Error: "unlike " + string(rune('一'+n))})
	}
	for _, l := range letters {
		tally.Add(l)
	}
	groups := tally.Groups()
	assert.Len(t, groups, maxGroups)
	assert.Equal(t, 2, groups[0].Count)
	matches := (&Selection{Group: groups[0].ID}).matcher()
	for i, l := range letters {
		assert.Equal(t, i < 2, matches(l), l.Error)
	}
}

func FuzzPatternAndTerm(f *testing.F) {
	for _, seed := range []string{"", `"`, `a "b" 1`, "PAY/0/12", "a/b/99999999999999999999", "0b1e6c1e-77aa-4f0e-8d11-000000000000", "\xff→"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		pattern := Pattern(s)
		assert.True(t, utf8.ValidString(pattern) && len(pattern) < 2000 && !strings.Contains(pattern, "\n"), "%q", pattern)
		if read := readTerm(s); read.position != nil {
			assert.Equal(t, read.position, readTerm(read.position.String()).position)
		}
	})
}
