package store_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

// A change here would turn duplicates of stored keys into mismatches.
func TestFingerprintsKeepTheirStoredForm(t *testing.T) {
	var whole store.Fingerprinting
	long := strings.Repeat("z", 600)
	nested := sha256.Sum256([]byte("{\"\x01x#1;\"\x01y\"\xd8\x04" + long + "}"))
	for _, c := range []struct {
		got      store.Fingerprint
		settings uint32
		hashed   string
	}{
		{whole.Bytes(nil), 1, "\x00r"},
		{whole.Bytes([]byte("\x00\xff")), 1, "\x00r\x00\xff"},
		{
			whole.Bytes([]byte(`{"cents":1.50e2,"tags":[true,null,{}],"ref":"r\u0031"}`)),
			1, "\x00j{\"\x03ref\"\x02r1\"\x04tags[truenull{}]\"\x05cents#150;}",
		},
		{whole.Bytes([]byte(`{"b":{"y":"` + long + `","x":1}}`)), 1, "\x00j{\"\x01b&" + string(nested[:]) + "}"},
		{whole.Record([]byte("a1"), []byte(`-0.50`)), 2, "\x02a1j#-0.5;"},
		{
			whole.Bytes([]byte(`{"specversion":"1.0","source":"/s","id":"1","type":"paid","data":7}`)),
			1, "\x00e{\"\x04data#7;\"\x04type\"\x04paid}",
		},
		{store.Fingerprinting{Ignore: []string{"at", "meta.*"}}.Bytes([]byte(`{"at":1}`)), 0x33e24c01, "\x00j{}"},
	} {
		assert.Equal(t, store.Fingerprint{Settings: c.settings, Sum: sha256.Sum256([]byte(c.hashed))}, c.got, "%q", c.hashed)
	}
}

func TestNoPayloadPassesForAnotherSetting(t *testing.T) {
	var whole store.Fingerprinting
	fromValue, err := whole.Value(map[string]int{"cents": 2})
	require.NoError(t, err)
	prints := []store.Fingerprint{fromValue}
	for _, body := range []string{"", "text", `{"cents":1}`, `{"specversion":"1.0","source":"s","id":"1"}`, `{}`} {
		prints = append(prints, whole.Bytes([]byte(body)))
	}
	for i, a := range prints {
		for j, b := range prints {
			assert.Equal(t, i == j, a.Matches(b), "%d and %d", i, j)
		}
	}
	assert.False(t, whole.Record(nil, []byte("ab")).Matches(whole.Record([]byte("a"), []byte("ab"))))
	assert.False(t, whole.Record([]byte("ab"), nil).Matches(whole.Record([]byte("a"), []byte("b"))))
}

func TestChangingASettingIsSafe(t *testing.T) {
	body := []byte(`{"at":1,"by":2,"cents":3}`)
	ignoring := func(paths ...string) store.Fingerprint { return store.Fingerprinting{Ignore: paths}.Bytes(body) }
	prints := []store.Fingerprint{
		ignoring(), ignoring("at"), ignoring("by"), ignoring("at", "by"),
		store.Fingerprinting{Off: true}.Bytes(body), store.Fingerprinting{}.Record([]byte("a1"), body),
	}
	for i, a := range prints {
		for j, b := range prints {
			assert.True(t, a.Matches(b), "%d and %d", i, j)
		}
	}
	assert.Equal(t, ignoring("at", "by"), ignoring("by", "at", "by"), "the list is a set")
}

func TestACloudEventCountsByItsContent(t *testing.T) {
	event := func(members string) store.Fingerprint {
		return store.Fingerprinting{Ignore: []string{"data.at"}}.Bytes([]byte(`{"specversion":"1.0","source":"s","id":"1",` + members + "}"))
	}
	first := event(`"type":"paid","time":"09:00","data":{"cents":1,"at":1,"time":1}`)
	assert.True(t, first.Matches(event(`"data":{"cents":1,"at":2,"time":1},"type":"paid","subject":null,"traceparent":"x"`)))
	for _, members := range []string{
		`"type":"refunded","data":{"cents":1,"time":1}`, `"type":"paid","subject":"a1","data":{"cents":1,"time":1}`,
		`"type":"paid","data":{"cents":1,"time":2}`,
	} {
		assert.False(t, first.Matches(event(members)), members)
	}
	assert.False(t, event(`"data_base64":"AA=="`).Matches(event(`"data_base64":"AQ=="`)))
}

func TestAValueMatchesItsJSON(t *testing.T) {
	type audit struct{ By string }
	got, err := store.Fingerprinting{}.Value(&struct {
		sync.Mutex
		audit
		Cents int64     `json:"cents"`
		At    time.Time `json:"at"`
		Hook  func()    `json:"-"`
	}{audit: audit{"<me>"}, Cents: math.MaxInt64})
	require.NoError(t, err)
	assert.Equal(t, store.Fingerprinting{}.Bytes([]byte("\uFEFF"+`{"at":"0001-01-01T00:00:00Z", "By":"<me>", "cents":9223372036854775807}`)), got)
}

func TestAPartThatJSONCannotHoldIsNamed(t *testing.T) {
	type line struct {
		Price float64 `json:"price,omitempty"`
		Next  *line
	}
	loop := &line{}
	loop.Next = loop
	for want, value := range map[string]any{
		`at "lines.1.price"`:     map[string][]line{"lines": {{}, {Price: math.NaN()}}},
		`at "Done"`:              struct{ Done chan int }{},
		`at "0": the string`:     []string{"\xff"},
		`at "\xff": the string`:  map[string]int{"\xff": 1},
		`at "err": errors.error`: map[string]any{"err": errors.New("hidden")},
		`at "raw"`:               map[string]any{"raw": json.RawMessage("{")},
		`at "grid"`:              map[string]any{"grid": map[[2]int]int{{1, 2}: 3}},
		`at "Next.Next.Next`:     loop,
		"the value":              struct{ cents int }{1},
	} {
		_, err := store.Fingerprinting{}.Value(value)
		assert.ErrorContains(t, err, "JSON can't hold", want)
		assert.ErrorContains(t, err, want)
	}
}

func TestANormalizerDecidesWhatIsCompared(t *testing.T) {
	skipSchemaID := func(p store.Payload) ([]byte, error) {
		if p.Body[0] != 0 {
			return nil, errors.New("no magic byte")
		}
		return p.Body[5:], nil
	}
	f := store.Fingerprinting{Normalize: store.Normalizer{Name: "v1", Func: skipSchemaID}}
	require.NoError(t, f.Validate())
	of := func(body string) store.Fingerprint { return f.Message(store.Payload{Body: []byte(body)}) }
	first := of("\x00\x00\x00\x00\x01abc")
	assert.True(t, first.Matches(of("\x00\x00\x00\x00\x02abc")))
	assert.False(t, first.Matches(of("\x00\x00\x00\x00\x01abd")))
	assert.False(t, of("x").Matches(of("y")), "an error leaves the body to count")
	assert.False(t, of("\x00x").Matches(of("\x00y")), "so does a panic")

	assert.True(t, first.Matches(store.Fingerprinting{}.Record(nil, []byte("other"))), "it is a setting")
	f.Normalize.Name = "v2"
	assert.True(t, first.Matches(of("other")), "and so is its name")
	f.Normalize.Name = ""
	assert.ErrorContains(t, f.Validate(), "a Name and a Func")
}
