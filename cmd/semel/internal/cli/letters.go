package cli

import (
	"cmp"
	"strconv"
	"time"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/text"
)

// letterSummary is a dead letter as list, replay and discard print it.
type letterSummary struct {
	ID        string          `json:"id"`
	Consumer  string          `json:"consumer"`
	Key       string          `json:"key"`
	KeyBase64 string          `json:"key_base64,omitempty"`
	Reason    consumer.Reason `json:"reason"`
	Lane      string          `json:"lane,omitempty"`
	Error     string          `json:"error"`
	Attempts  int             `json:"attempts"`
	Replays   int             `json:"replays"`
	Time      time.Time       `json:"time"`
	Topic     string          `json:"topic"`
	Stream    string          `json:"stream"`
	Partition int             `json:"partition"`
	Offset    int64           `json:"offset"`
	Published time.Time       `json:"published"`
	Bytes     int             `json:"bytes"`
	Action    string          `json:"action,omitempty"`
}

func summarize(l *consumer.Letter) letterSummary {
	m := &l.Message
	return letterSummary{
		ID: l.ID, Consumer: l.Consumer, Key: m.Key, KeyBase64: exact(m.Key), Reason: l.Reason, Lane: l.Lane, Error: l.Error,
		Attempts: l.Attempts, Replays: m.Replays, Time: l.Time, Topic: m.Topic, Stream: m.Position.Stream,
		Partition: m.Position.Partition, Offset: m.Position.Offset, Published: m.Position.Time, Bytes: len(m.Body),
	}
}

func (a *app) letterRow(l *consumer.Letter) {
	const keyWidth, topicWidth, errorWidth = 48, 32, 80
	a.heading("ID", "AGE", "REASON", "ATTEMPTS", "TOPIC", "KEY", "ERROR")
	a.row(l.ID, text.Duration(max(time.Since(l.Time), 0)).String(), string(l.Reason), strconv.Itoa(l.Attempts),
		text.Short(l.Message.Topic, topicWidth), text.Short(cmp.Or(l.Message.Key, "-"), keyWidth), text.Short(l.Error, errorWidth))
}

// letterDetail is a dead letter as show prints it. Null stands for Kafka's null.
type letterDetail struct {
	letterSummary
	RecordKey       *string `json:"record_key"`
	RecordKeyBase64 string  `json:"record_key_base64,omitempty"`
	content
}

// content is what a letter or an event carries.
type content struct {
	Headers    []header `json:"headers"`
	Body       *string  `json:"body"`
	BodyBase64 string   `json:"body_base64,omitempty"`
}

type header struct {
	Name        string  `json:"name"`
	Value       *string `json:"value"`
	ValueBase64 string  `json:"value_base64,omitempty"`
}

func nullable(s string, null bool) *string {
	if null {
		return nil
	}
	return &s
}

func contentOf(headers consumer.Headers, body []byte) content {
	c := content{Headers: []header{}, Body: nullable(string(body), body == nil), BodyBase64: exact(string(body))}
	for _, h := range headers {
		c.Headers = append(c.Headers, header{h.Name, nullable(h.Value, h.Null), exact(h.Value)})
	}
	return c
}

func (a *app) showContent(headers consumer.Headers, body []byte) {
	for _, h := range headers {
		a.row("header", text.Safe(h.Name)+": "+text.Safe(h.Value))
	}
	a.field("size", text.Plural(len(body), "byte"))
	a.field("body", string(body))
	a.err = a.flush() // so that the table doesn't collect bodies
}

func (a *app) showLetter(l *consumer.Letter) {
	m := &l.Message
	recordKey := string(m.RecordKey)
	detail := letterDetail{
		letterSummary: summarize(l), content: contentOf(m.Headers, m.Body),
		RecordKey: nullable(recordKey, m.RecordKey == nil), RecordKeyBase64: exact(recordKey),
	}
	a.result(detail, func() {
		a.gap()
		a.field("id", l.ID)
		a.row("key", cmp.Or(m.Key, "-"))
		a.field("reason", string(l.Reason))
		a.field("lane", l.Lane)
		a.field("error", l.Error)
		a.field("attempts", strconv.Itoa(l.Attempts))
		a.field("replays", strconv.Itoa(m.Replays))
		a.field("failed", when(l.Time))
		a.field("published", when(m.Position.Time))
		a.field("topic", m.Topic)
		a.field("position", m.Position.String())
		a.field("record key", recordKey)
		a.showContent(m.Headers, m.Body)
	})
}
