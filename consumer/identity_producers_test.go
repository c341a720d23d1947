package consumer_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/consumer/consumertest"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

// handleAll delivers the messages, each at a position of its own.
func handleAll(t *testing.T, config consumer.Config, messages ...*consumer.Message) consumertest.Report {
	t.Helper()
	config.Name = "billing"
	var values []consumer.Message
	for i, m := range messages {
		m.Position.Offset = int64(i)
		values = append(values, *m)
	}
	report, err := consumertest.Lease(config, func(context.Context, *consumer.Message) error { return nil }).Deliver(t.Context(), values...)
	require.NoError(t, err)
	return report
}

func ofRow(key string, m *consumer.Message) *consumer.Message { m.RecordKey = []byte(key); return m }

func onTopic(topic string, m *consumer.Message) *consumer.Message { m.Topic = topic; return m }

func change(op, source string, now int) *consumer.Message {
	return sentMessage(fmt.Sprintf(`{"before":null,"after":{"id":1},"source":{%s,"version":"3.%d"},"op":%q,"ts_ms":%[2]d,"ts_us":%[2]d,"ts_ns":%[2]d}`, source, now, op))
}

func enveloped(version int, m *consumer.Message) *consumer.Message {
	m.Body = fmt.Appendf(nil, `{"schema":{"type":"struct","version":%d},"payload":%s}`, version, m.Body)
	return m
}

// These are the rows of the table in docs/producers.md. In each, the second message is
// a resend of the first, and all the others are new.
func TestTheSettingsForEachProducerTellAResendFromANewEvent(t *testing.T) {
	tombstone := sentMessage("")
	tombstone.Body = nil
	ignoring := func(paths ...string) store.Fingerprinting { return store.Fingerprinting{Ignore: paths} }
	for name, c := range map[string]struct {
		config   consumer.Config
		messages []*consumer.Message
	}{
		"Debezium on PostgreSQL": {debezium(), []*consumer.Message{
			change("c", `"lsn":100,"sequence":"[null,\"100\"]"`, 1), change("c", `"lsn":100,"sequence":"[\"90\",\"100\"]"`, 2),
			ofRow("a2", change("c", `"lsn":100`, 1)), change("d", `"lsn":100`, 1), tombstone, change("u", `"lsn":101`, 1),
			change("r", `"lsn":null`, 1), change("r", `"lsn":null`, 1),
		}},
		"Debezium on MySQL": {
			consumer.Config{
				Key:         consumer.FirstOf(consumer.AllOf(consumer.Field("source.file", "source.pos", "source.row", "op"), consumer.ByRecordKey), consumer.ByPosition),
				Fingerprint: debezium().Fingerprint,
			},
			[]*consumer.Message{
				change("c", `"file":"bin.3","pos":154,"row":0`, 1), change("c", `"file":"bin.3","pos":154,"row":0`, 2),
				change("c", `"file":"bin.3","pos":154,"row":1`, 1), change("c", `"file":"bin.4","pos":154,"row":0`, 1),
			},
		},
		"Debezium's outbox router": {consumer.Config{Key: consumer.Header("id")}, []*consumer.Message{
			sentMessage(`{"id":1}`, "id=4d47"), sentMessage(`{"id":1}`, "id=4d47"), sentMessage(`{"id":1}`, "id=5e58"),
		}},
		"Kafka Connect's envelope": {consumer.Config{Key: consumer.Field("payload.event_id"), Fingerprint: ignoring("schema")}, []*consumer.Message{
			enveloped(1, sentMessage(`{"event_id":1}`)), enveloped(2, sentMessage(`{"event_id":1}`)), enveloped(2, sentMessage(`{"event_id":2}`)),
		}},
		"Spring": {consumer.Config{Key: consumer.FirstOf(consumer.Header("eventId"), consumer.Field("eventId"))}, []*consumer.Message{
			sentMessage(`{"eventId":"e1"}`, "__TypeId__=com.shop.Paid"), sentMessage(`{"eventId":"e1"}`, "eventId=e1"), sentMessage(`{}`, "eventId=e2"),
		}},
		"MassTransit": {
			consumer.Config{
				Key:         consumer.FirstOf(consumer.Header("MessageId"), consumer.Field("messageId")),
				Fingerprint: ignoring("sentTime", "expirationTime", "host", "headers", "conversationId", "sourceAddress"),
			},
			[]*consumer.Message{
				sentMessage(`{"messageId":"m1","conversationId":"c1","message":{"cents":1},"sentTime":"09:00","headers":{},"host":{"processId":1}}`),
				sentMessage(`{"messageId":"m1","conversationId":"c2","message":{"cents":1},"sentTime":"09:01","headers":{"a":1},"host":{"processId":2}}`),
				sentMessage(`{"cents":1}`, "MessageId=m2"),
			},
		},
		"NServiceBus": {consumer.Config{Key: consumer.Header("NServiceBus.MessageId")}, []*consumer.Message{
			sentMessage(`{}`, "NServiceBus.MessageId=m1", "NServiceBus.TimeSent=1"), sentMessage(`{}`, "NServiceBus.MessageId=m1", "NServiceBus.TimeSent=2"),
			sentMessage(`{}`, "NServiceBus.MessageId=m2"),
		}},
		"Standard Webhooks and GitHub": {consumer.Config{Key: consumer.FirstOf(consumer.Header("webhook-id"), consumer.Header("X-GitHub-Delivery"))}, []*consumer.Message{
			sentMessage(`{}`, "Webhook-Id=msg_1", "Webhook-Timestamp=1"), sentMessage(`{}`, "Webhook-Id=msg_1", "Webhook-Timestamp=2"), sentMessage(`{}`, "X-Github-Delivery=g1"),
		}},
		"Stripe": {consumer.Config{Key: consumer.Field("id"), Fingerprint: ignoring("pending_webhooks")}, []*consumer.Message{
			sentMessage(`{"id":"evt_1","pending_webhooks":2}`), sentMessage(`{"id":"evt_1","pending_webhooks":1}`), sentMessage(`{"id":"evt_2","pending_webhooks":1}`),
		}},
		"MirrorMaker": {consumer.Config{Scope: consumer.Constant("payments")}, []*consumer.Message{
			sentMessage(`{}`, "Idempotency-Key=k1"), onTopic("us-west.payments", sentMessage(`{}`, "Idempotency-Key=k1")), sentMessage(`{}`, "Idempotency-Key=k2"),
		}},
	} {
		report := handleAll(t, c.config, c.messages...)
		assert.Empty(t, report.Letters, name)
		assert.Equal(t, 1, report.Duplicates, name)
		assert.Len(t, report.Runs, len(c.messages)-1, name)
	}
}

func debezium() consumer.Config {
	config := consumer.Config{
		Name:        "search-index",
		Key:         consumer.FirstOf(consumer.AllOf(consumer.Field("source.lsn", "op"), consumer.ByRecordKey), consumer.ByPosition),
		Fingerprint: store.Fingerprinting{Ignore: []string{"ts_ms", "ts_us", "ts_ns", "source", "transaction"}},
	}
	return config
}

func TestAMessageIsTheSameInEveryStreamThatSourcesIt(t *testing.T) {
	conn, err := nats.Connect(testenv.NATS(t))
	require.NoError(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "PAY", Subjects: []string{"pay"}})
	require.NoError(t, err)
	for _, options := range [][]jetstream.PublishOpt{{jetstream.WithMsgID("m1")}, nil, nil} {
		_, err = js.Publish(t.Context(), "pay", []byte("{}"), options...)
		require.NoError(t, err)
	}
	var messages []*consumer.Message
	for _, name := range []string{"COPY", "REBUILT"} {
		stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{
			Name: name, Sources: []*jetstream.StreamSource{{Name: "PAY"}}, SubjectTransform: &jetstream.SubjectTransformConfig{Source: ">", Destination: name + ".>"},
		})
		require.NoError(t, err)
		for sequence := range uint64(3) {
			var raw *jetstream.RawStreamMsg
			require.Eventually(t, func() bool { raw, err = stream.GetMsg(t.Context(), sequence+1); return err == nil }, time.Minute, 10*time.Millisecond)
			m := onTopic(raw.Subject, sentMessage(string(raw.Data)))
			for name, values := range raw.Header {
				m.Headers = append(m.Headers, consumer.HeaderField{Name: name, Value: values[0]})
			}
			messages = append(messages, m)
		}
	}
	key := consumer.FirstOf(consumer.Header("Nats-Msg-Id"), consumer.Header("Nats-Stream-Source"))
	report := handleAll(t, consumer.Config{Key: key, Scope: consumer.Constant("pay")}, messages...)
	assert.Len(t, report.Runs, 3)
	assert.Equal(t, 3, report.Duplicates)
}

// PaymentMessage stands for a generated type that has a map field.
type PaymentMessage = structpb.Struct

func sameBytes(p store.Payload) ([]byte, error) {
	var payment PaymentMessage
	if err := proto.Unmarshal(p.Body, &payment); err != nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(&payment)
}

func TestAProtobufThatIsMarshalledTwiceIsADuplicateOnceNormalized(t *testing.T) {
	marshal := func(key string, cents int) *consumer.Message {
		payment, err := structpb.NewStruct(map[string]any{"cents": cents, "a": 1, "b": 2, "c": 3, "d": 4, "e": 5})
		require.NoError(t, err)
		body, err := proto.Marshal(payment)
		require.NoError(t, err)
		return sentMessage(string(body), "Idempotency-Key="+key)
	}
	var messages []*consumer.Message
	for i := range 100 {
		messages = append(messages, marshal(fmt.Sprint(i/2), 100))
	}
	report := handleAll(t, consumer.Config{}, messages...)
	require.NotEmpty(t, report.Letters)
	assert.Contains(t, report.Letters[0].Error, "may be another encoding of the same value")

	config := consumer.Config{
		Name:        "billing",
		Fingerprint: store.Fingerprinting{Normalize: store.Normalizer{Name: "payment-v1", Func: sameBytes}},
	}
	report = handleAll(t, config, append(messages, marshal("0", 999))...)
	assert.Equal(t, 50, report.Duplicates)
	assert.Len(t, report.Letters, 1, "another amount is still a mismatch")

	report = handleAll(t, consumer.Config{}, sentMessage("1", "Idempotency-Key=k"), sentMessage("2", "Idempotency-Key=k"))
	assert.NotContains(t, report.Letters[0].Error, "encoding")
}
