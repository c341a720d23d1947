package park

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

const stored = `{"format":1,"lanes":{"0a":{"phase":"finishing","version":7,"approved":{"1b":"aw=="},"marks":{"2c":{"begun":9,"stored":5}},"wait_ms":2000}}}`

func TestTheStoredFormatDoesNotChange(t *testing.T) {
	s, err := decodeState([]byte(stored))
	require.NoError(t, err)
	assert.Equal(t, map[string]*lane{"0a": {
		Phase: finishing, Version: 7, Approved: map[string][]byte{"1b": []byte("k")}, Marks: map[string]mark{"2c": {Begun: 9, Stored: 5}}, WaitMillis: 2000,
	}}, s.Lanes)
	assert.JSONEq(t, stored, string(s.encode()))

	_, err = decodeState([]byte(`{"format":2,"lanes":[]}`))
	assert.ErrorIs(t, err, store.ErrNewerFormat)
}

func FuzzAStateThatDecodesCanBeChanged(f *testing.F) {
	for _, seed := range []string{stored, "", "null", `{"lanes":{"0a":null}}`, `{"lanes":{"0a":{}}}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := decodeState(data)
		if err != nil {
			return
		}
		s.request(Request{Lane: "0a", LetterID: "1b", Failed: true})
		s.close("0a", "3d", Position{Log: "2c"})
		again, err := decodeState(s.encode())
		require.NoError(t, err)
		assert.True(t, again.Lanes["0a"].covers(Position{Log: "2c"}))
	})
}

func TestAFullStateFitsInARecordAndStillTakesApprovals(t *testing.T) {
	s, err := decodeState(nil)
	require.NoError(t, err)
	for n := 0; s.reserve(shortHash(strconv.Itoa(n))); n++ {
		id := shortHash(strconv.Itoa(n))
		for partition := range 50 {
			at := []Position{{Log: LogOf("topic", partition), Offset: math.MaxInt64 - 1}}
			if s.beginParking(id, at, false) {
				s.endParking(id, at, true)
			}
		}
	}
	approved := 0
	for s.request(Request{Lane: shortHash("0"), LetterID: shortHash(strconv.Itoa(approved))[:20], NewKey: strings.Repeat("k", 200)}) {
		approved++
	}
	assert.Greater(t, approved, 500)
	assert.Less(t, len(s.encode()), store.MaxResultSize)
}
