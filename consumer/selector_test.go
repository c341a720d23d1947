package consumer_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

func TestHeaderTakesAnyCaseAndRefusesAConflict(t *testing.T) {
	ref := consumer.Header("Ref")
	got, err := ref(sentMessage("", "ref=", "REF=r1", "Ref=r1"))
	require.NoError(t, err)
	assert.Equal(t, "r1", got)
	_, err = ref(sentMessage("", "ref=r1", "Ref=r2"))
	assert.ErrorContains(t, err, "ambiguous")
	_, err = ref(sentMessage("", "ref="))
	assert.ErrorContains(t, err, "missing or empty")
}

func TestFieldReadsAValueAsItWasMeant(t *testing.T) {
	for id, want := range map[string]string{
		`"r\u0031"`: "r1", `"a|b"`: "a|b", `7`: "7", `7.0`: "7", `"007"`: "007", `9007199254740993`: "9007199254740993", `false`: "false",
	} {
		got, err := consumer.Field("orders.1.id")(sentMessage("\uFEFF" + `{"id":0,"orders":[{"id":0}, {"id" : ` + id + "}]}\n"))
		require.NoError(t, err, id)
		assert.Equal(t, want, got)
	}
}

func TestFieldSaysWhyItHasNoValue(t *testing.T) {
	for body, want := range map[string]string{
		`{}`: "is missing", `{"a":7}`: "is missing", `{"a":{"ID":1}}`: "is missing", `{"a":{"id":null}}`: "it is null",
		`{"a":{"id":""}}`: "empty string", `{"a":{"id":[1]}}`: "an object or an array",
		`{"a":{"id":1,"i\u0064":2}}`: "ambiguous", `{"a":{"id":1},"a":{}}`: "ambiguous",
		`{"a":{"id":1}`: "not JSON", ``: "not JSON",
	} {
		_, err := consumer.Field("a.id")(sentMessage(body))
		assert.ErrorContains(t, err, `the field "a.id"`, body)
		assert.ErrorContains(t, err, want, body)
	}
}

func TestACompositeKeyNeedsEveryPart(t *testing.T) {
	key := consumer.Field("org", "id")
	for _, body := range []string{`{"n":1}`, `{"org":null,"id":null}`, `{"org":"acme"}`} {
		_, err := key(sentMessage(body))
		assert.ErrorContains(t, err, "missing", body)
	}
	got, err := key(sentMessage(`{"org":0,"id":false}`))
	require.NoError(t, err)
	assert.Equal(t, "0|false", got)
}

func TestDifferentTuplesNeverShareARecord(t *testing.T) {
	var parts []string
	for _, a := range []string{"a", ":", "|", `\`, "\x00"} {
		parts = append(parts, a, a+"a", a+"|", a+`\`, a+":")
	}
	for name, identity := range map[string]consumer.Identity{
		"in the key":          {Key: consumer.Field("0", "1")},
		"across the tenant":   {Tenant: consumer.Field("0"), Key: consumer.Field("1")},
		"across the scope":    {Scope: consumer.Field("0"), Key: consumer.Field("1")},
		"in scope and tenant": {Scope: consumer.Field("0"), Tenant: consumer.Field("1")},
	} {
		ids := map[store.ID]bool{}
		for _, first := range parts {
			for _, second := range parts {
				body, err := json.Marshal([]string{first, second})
				require.NoError(t, err)
				req := requestOf(t, identity, sentMessage(string(body)))
				ids[req.Scope.ID(req.Key)] = true
			}
		}
		assert.Len(t, ids, len(parts)*len(parts), name)
	}
}

func TestAMalformedSelectorIsFoundWithoutAMessage(t *testing.T) {
	for want, identity := range map[string]consumer.Identity{
		"consumer.Header":       {Key: consumer.Header("")},
		"at least one path":     {Scope: consumer.Field()},
		"JSONPath":              {Tenant: consumer.Field("org", "$.id")},
		"Fingerprinting.Ignore": {Fingerprint: store.Fingerprinting{Ignore: []string{"items[*].at"}}},
	} {
		assert.ErrorContains(t, identity.Validate(), want)
	}
	own := func(*consumer.Message) (string, error) { panic("called without a message") }
	assert.NoError(t, (&consumer.Identity{Key: own, Scope: consumer.Field("id")}).Validate())
}

func TestFirstOfPassesOverWhatIsMissingAndNothingElse(t *testing.T) {
	key := consumer.FirstOf(consumer.Header("ref"), consumer.Constant(""), consumer.AllOf(consumer.Field("id"), consumer.ByRecordKey), consumer.ByPosition)
	for want, m := range map[string]*consumer.Message{
		"r1": sentMessage(`{"id":7}`, "ref=r1"), "7|a1": sentMessage(`{"id":7}`), "payments/3/41@1700000000000000005": sentMessage("\x00"),
	} {
		got, err := key(m)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, m := range []*consumer.Message{sentMessage(`{"id":7}`, "ref=a", "ref=b"), sentMessage(`{"id":1,"id":2}`)} {
		_, err := key(m)
		assert.ErrorContains(t, err, "ambiguous")
	}
	_, err := key(&consumer.Message{Body: []byte(`{"id":7}`)})
	assert.EqualError(t, err, `the header "ref" is missing or empty, and part 2 is missing, and the position is missing`)
	for _, wrong := range []consumer.Selector{consumer.FirstOf(), consumer.AllOf(nil), consumer.FirstOf(consumer.AllOf(consumer.Field("$.id")))} {
		assert.Error(t, wrong.Validate())
	}
}

func TestPartitionsAreLanesOfTheirOwn(t *testing.T) {
	lane := func(selector consumer.Selector, p consumer.Position) string {
		key, err := selector(&consumer.Message{Position: p})
		require.NoError(t, err)
		return key
	}
	first := lane(consumer.ByPartition, consumer.Position{Stream: "a1", Partition: 1})
	assert.Equal(t, first, lane(consumer.ByPartition, consumer.Position{Stream: "a1", Partition: 1, Offset: 9}))
	assert.NotEqual(t, first, lane(consumer.ByPartition, consumer.Position{Stream: "a", Partition: 11}))
	assert.Empty(t, lane(consumer.Unordered, consumer.Position{Stream: "a"}))
}

func ExampleField() {
	config := consumer.Config{
		Name:        "billing",
		Key:         consumer.Field("order.id", "step"),
		Tenant:      consumer.Header("Org"),
		Fingerprint: store.Fingerprinting{Ignore: []string{"sent_at"}},
	}
	fmt.Println(config.Key(&consumer.Message{Body: []byte(`{"order":{"id":7},"step":"capture"}`)}))
	// Output: 7|capture <nil>
}
