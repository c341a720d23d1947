package consumer_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

// sentMessage makes a message whose headers are written "name=value".
func sentMessage(body string, headers ...string) *consumer.Message {
	m := &consumer.Message{
		Topic: "payments", Body: []byte(body), RecordKey: []byte("a1"),
		Position: consumer.Position{Stream: "payments", Partition: 3, Offset: 41, Time: time.Unix(1700000000, 5)},
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, "=")
		m.Headers = append(m.Headers, consumer.HeaderField{Name: name, Value: value})
	}
	return m
}

func requestOf(t *testing.T, identity consumer.Identity, m *consumer.Message) store.Request {
	t.Helper()
	req, _, err := identity.Of(m)
	require.NoError(t, err)
	return req
}

// Keys are hashed into stored IDs, so a change here would repeat finished work.
func TestDefaultKeysKeepTheirOrderAndForm(t *testing.T) {
	const event = `{"specversion":"1.0","source":"/shop","id":"e|1"}`
	for _, c := range []struct {
		m      *consumer.Message
		key    string
		origin observe.KeyOrigin
	}{
		{sentMessage(event, "ce_id=1", "ce_source=s", "Idempotency-Key=k"), "k", observe.KeyIdempotencyHeader},
		{sentMessage("", "X_IDEMPOTENCY_KEY= \x00\xff"), " \x00\xff", observe.KeyIdempotencyHeader},
		{sentMessage("", "idempotencyKey=k", "Idempotency-Key=", "x-idempotency-key=k"), "k", observe.KeyIdempotencyHeader},
		{sentMessage("", "Nats-Msg-Id=n", "ce_id=e|1", "Ce-Source=/shop"), `/shop|e\|1`, observe.KeyCloudEvent},
		{sentMessage(event, "Nats-Msg-Id=n", "Idempotency-Key="), `/shop|e\|1`, observe.KeyCloudEvent},
		{sentMessage(`{"id":7,"source":"s","\u0073pecversion":"1.0"}`), "s|7", observe.KeyCloudEvent},
		{sentMessage(`{"id":"1","source":"s"}`, "ce-id=1", "_watermill_message_uuid=w", "nats-msg-id=n"), "n", observe.KeyNATSMsgID},
		{sentMessage(`{"data":`+event+"}", "_watermill_message_uuid=w"), "w", observe.KeyWatermillUUID},
		{sentMessage(event + "}"), "payments/3/41@1700000000000000005", observe.KeyPosition},
	} {
		req, origin, err := (&consumer.Identity{Name: "billing"}).Of(c.m)
		require.NoError(t, err)
		assert.Equal(t, c.key, req.Key)
		assert.Equal(t, c.origin, origin, c.key)
		assert.Equal(t, store.Scope{Name: "billing", Topic: "payments"}, req.Scope)
	}
}

func TestAReusedOffsetIsANewKey(t *testing.T) {
	later := sentMessage("")
	later.Position.Time = later.Position.Time.Add(time.Millisecond)
	assert.NotEqual(t, requestOf(t, consumer.Identity{}, sentMessage("")).Key, requestOf(t, consumer.Identity{}, later).Key)
}

func TestAPositionWithAnIDIsKeyedByThatAlone(t *testing.T) {
	m := sentMessage("")
	m.Position.ID = "m|1"
	assert.Equal(t, `payments|m\|1`, requestOf(t, consumer.Identity{}, m).Key)
}

func TestATombstoneThatASelectorCannotReadIsKeyedByItsPosition(t *testing.T) {
	tombstone := sentMessage("", "Idempotency-Key=k")
	tombstone.Body = nil
	for name, identity := range map[string]consumer.Identity{
		"key":    {Key: consumer.Field("source.lsn")},
		"first":  {Key: consumer.FirstOf(consumer.Header("id"), consumer.Field("id"))},
		"scope":  {Scope: consumer.Field("source.table")},
		"tenant": {Tenant: func(m *consumer.Message) (string, error) { return string(m.Body[:4]), nil }},
	} {
		req := requestOf(t, identity, tombstone)
		assert.Equal(t, "payments/3/41@1700000000000000005", req.Key, name)
		assert.Equal(t, store.Scope{Topic: "payments"}, req.Scope, name)
		assert.Equal(t, identity.FingerprintOf(tombstone), req.Fingerprint, name)

		_, _, err := identity.Of(&consumer.Message{Position: tombstone.Position})
		assert.ErrorIs(t, err, consumer.ErrNoKey, "an empty message is no tombstone")
	}
	assert.Equal(t, "k", requestOf(t, consumer.Identity{}, tombstone).Key)
	_, _, err := (&consumer.Identity{Tenant: consumer.Header("org")}).Of(tombstone)
	assert.ErrorIs(t, err, consumer.ErrNoKey, "a tombstone can have headers")
}

func TestAReplayKeepsItsNewKey(t *testing.T) {
	m := sentMessage("not JSON")
	m.Key = "given"
	req, origin, err := (&consumer.Identity{Key: consumer.Field("id")}).Of(m)
	require.NoError(t, err)
	assert.Equal(t, "given", req.Key)
	assert.Equal(t, observe.KeyReplay, origin)
}

func TestSelectorsSetTheKeyScopeAndTenant(t *testing.T) {
	identity := consumer.Identity{Name: "billing", Key: consumer.Field("id"), Scope: consumer.Header("kind"), Tenant: consumer.Header("org")}
	req, origin, err := identity.Of(sentMessage(`{"id":"7"}`, "Idempotency-Key=k", "Kind=refund", "Org=acme"))
	require.NoError(t, err)
	assert.Equal(t, "7", req.Key)
	assert.Equal(t, observe.KeyConfigured, origin)
	assert.Equal(t, store.Scope{Name: "billing", Topic: "refund", Tenant: "acme"}, req.Scope)
}

func TestAnUnidentifiedMessageSaysWhy(t *testing.T) {
	returning := func(err error) consumer.Selector { return func(*consumer.Message) (string, error) { return "", err } }
	for want, c := range map[string]struct {
		identity consumer.Identity
		m        *consumer.Message
	}{
		"send one, or set Key":            {m: &consumer.Message{RecordKey: []byte("a1")}},
		`"Idempotency-Key" is ambiguous`:  {m: sentMessage("", "Idempotency-Key=a", "X-Idempotency-Key=b")},
		`"ce-id" is ambiguous`:            {m: sentMessage("", "ce_id=a", "ce-id=b", "ce_source=s")},
		`no key: the header "ref"`:        {consumer.Identity{Key: consumer.Header("ref")}, sentMessage("", "Idempotency-Key=k")},
		"returned an empty key":           {consumer.Identity{Key: returning(nil)}, sentMessage("")},
		"no scope: unknown kind":          {consumer.Identity{Scope: returning(errors.New("unknown kind"))}, sentMessage("")},
		`no tenant: the field "org" is m`: {consumer.Identity{Tenant: consumer.Field("org")}, sentMessage("{}")},
		"panicked: oops":                  {consumer.Identity{Key: func(*consumer.Message) (string, error) { panic("oops") }}, sentMessage("")},
	} {
		_, origin, err := c.identity.Of(c.m)
		assert.ErrorIs(t, err, consumer.ErrNoKey, want)
		assert.ErrorContains(t, err, want)
		assert.Zero(t, origin)
	}
}

func TestARelaysChangesDoNotMakeAMismatch(t *testing.T) {
	identity := consumer.Identity{Fingerprint: store.Fingerprinting{Ignore: []string{"sent_at"}}}
	first := requestOf(t, identity, sentMessage(`{"cents":100,"sent_at":1}`, "Idempotency-Key=k"))
	assert.Equal(t, first, requestOf(t, identity, sentMessage(`{"sent_at":2, "cents":100}`, "Hop=2", "Idempotency-Key=k")))

	otherAccount := sentMessage(`{"cents":100,"sent_at":1}`)
	otherAccount.RecordKey = []byte("a2")
	for _, m := range []*consumer.Message{otherAccount, sentMessage(`{"cents":101,"sent_at":1}`)} {
		assert.False(t, first.Fingerprint.Matches(requestOf(t, identity, m).Fingerprint))
	}
}

func BenchmarkIdentity(b *testing.B) {
	m := sentMessage(`{"ref":"7f3c2a9e-51b4-4c0d-9a6e-0d2f8b1c4e77","account":"acct-000123","cents":129900,"currency":"EUR",`+
		`"created_at":"2027-01-02T05:28:17.123Z","method":{"kind":"card","last4":"4242"},"captured":true,"fee":1.25,`+
		`"memo":"Invoice 2027-0042, thank you"}`, "Content-Type=application/json", "Idempotency-Key=7f3c2a9e")
	for name, identity := range map[string]consumer.Identity{
		"default": {},
		"field":   {Key: consumer.Field("ref")},
		"ignore":  {Fingerprint: store.Fingerprinting{Ignore: []string{"created_at"}}},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(m.Body)))
			for b.Loop() {
				if _, _, err := identity.Of(m); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
