package consumer_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

func structuredEvent(members string) *consumer.Message {
	return sentMessage(`{"specversion":"1.0","source":"/shop","id":"1",`+members+"}", "ref=r1")
}

func binaryEvent(body string, headers ...string) *consumer.Message {
	return sentMessage(body, append(headers, "ce_source=/shop", "ce_id=1", "ref=r1")...)
}

func TestACloudEventIsTheSameOrAnotherWhicheverWayItTravels(t *testing.T) {
	withCopiedHeaders := structuredEvent(`"type":"paid","time":"09:00","data":{"order":7}`)
	withCopiedHeaders.Headers = binaryEvent("", "ce_type=paid").Headers
	events := [][]*consumer.Message{
		{
			binaryEvent(`{"order":7}`, "ce_type=paid"),
			binaryEvent(`{"order": 7.0}`, "Ce-Type=paid", "ce_time=09:00"),
			binaryEvent(`{"order":7}`, "cloudEvents_type=paid"),
			structuredEvent(`"type":"paid","datacontenttype":"application/json","data":{"order":7}`),
			structuredEvent(`"type":"paid","data_base64":"eyJvcmRlciI6N30="`),
			withCopiedHeaders,
		},
		{binaryEvent(`{"order":7}`, "ce_type=refunded"), structuredEvent(`"type":"refunded","data":{"order":7}`)},
		{binaryEvent(`{"order":8}`, "ce_type=paid"), structuredEvent(`"type":"paid","data":{"order":8}`)},
		{
			binaryEvent(`{"order":7}`, "ce_type=paid", `ce_subject=a "1"`),
			binaryEvent(`{"order":7}`, "ce-type=paid", "ce-subject=a%20%221%22"),
			structuredEvent(`"type":"paid","subject":"a \"1\"","data":{"order":7}`),
		},
		{binaryEvent("\x00\xff", "ce_type=paid"), structuredEvent(`"type":"paid","data_base64":"AP8="`)},
		{binaryEvent("<a/>", "ce_type=paid"), structuredEvent(`"type":"paid","datacontenttype":"text/xml","data":"<a/>"`)},
		{binaryEvent(`"<b/>"`, "ce_type=paid"), structuredEvent(`"type":"paid","datacontenttype":"text/x+json; v=1","data":"<b/>"`)},
		{binaryEvent("", "ce_type=paid"), structuredEvent(`"type":"paid"`)},
		{binaryEvent(`1,"subject":"a"`, "ce_type=paid")},
		{binaryEvent(`1`, "ce_type=paid", "ce_subject=a")},
		{binaryEvent("", "ce_type=caf\xe9")},
		{binaryEvent("", "ce_type=caf\xe8")},
		{sentMessage(`{"order":9}`, "ref=r1")},
	}
	for name, identity := range map[string]consumer.Identity{
		"default key": {}, "own key": {Key: consumer.Header("ref")}, "no record keys": {NoRecordKeys: true},
	} {
		for i, copies := range events {
			for j, others := range events {
				for _, a := range copies {
					for _, b := range others {
						matches := stored(identity.FingerprintOf(a)).Matches(requestOf(t, identity, b).Fingerprint)
						assert.Equal(t, i == j, matches, "%s: %s %v, then %s %v", name, a.Body, a.Headers, b.Body, b.Headers)
					}
				}
			}
		}
	}
}

// stored returns what a record keeps of a fingerprint.
func stored(f store.Fingerprint) store.Fingerprint {
	return store.Fingerprint{Settings: f.Settings, Sum: f.Sum}
}

func TestRecordsOfTheBodyAloneAreStillChecked(t *testing.T) {
	var identity consumer.Identity
	byBody := func(m *consumer.Message) store.Fingerprint { return identity.Fingerprint.Record(m.RecordKey, m.Body) }
	for _, m := range []*consumer.Message{sentMessage(`{"order":7}`), structuredEvent(`"type":"paid","data":7`)} {
		assert.Equal(t, byBody(m), identity.FingerprintOf(m), "a fingerprint that needn't change doesn't")
	}
	for _, m := range []*consumer.Message{binaryEvent("7", "ce_type=paid"), structuredEvent(`"type":"paid","data_base64":"Nw=="`)} {
		assert.EqualValues(t, 4, identity.FingerprintOf(m).Settings)
		assert.True(t, byBody(m).Matches(identity.FingerprintOf(m)))
		assert.False(t, byBody(binaryEvent("8", "ce_type=paid")).Matches(identity.FingerprintOf(m)))
	}
}

func TestIgnoreReachesTheDataOfABinaryEvent(t *testing.T) {
	for _, paths := range [][]string{{"at", "type"}, {"data.at", "data.type"}} {
		identity := consumer.Identity{Fingerprint: store.Fingerprinting{Ignore: paths}}
		first := stored(identity.FingerprintOf(binaryEvent(`{"at":1,"type":1,"order":7}`, "ce_type=paid")))
		assert.True(t, first.Matches(identity.FingerprintOf(binaryEvent(`{"at":2,"type":2,"order":7}`, "ce_type=paid"))), paths)
		assert.False(t, first.Matches(identity.FingerprintOf(binaryEvent(`{"at":1,"type":1,"order":7}`, "ce_type=refunded"))), paths)
	}
}
