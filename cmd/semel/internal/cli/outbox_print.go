package cli

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/outbox"
)

func (a *app) printOutboxStatus(ctx context.Context, box *outbox.Table) error {
	var status outbox.Status
	if err := a.retry(ctx, func() (err error) {
		status, err = box.Status(ctx)
		return err
	}); err != nil {
		return err
	}
	a.result(struct {
		Outbox  string  `json:"outbox"`
		Backlog int     `json:"backlog"`
		Oldest  float64 `json:"oldest_seconds"`
		Refused int     `json:"refused"`
		Relay   string  `json:"relay"`
	}{box.Name(), status.Backlog, status.Oldest.Seconds(), status.Refused, status.Relay}, func() {
		a.field("outbox", box.Name())
		a.field("backlog", text.Plural(status.Backlog, "event"))
		if status.Backlog > 0 {
			a.field("oldest", when(ago(status.Oldest)))
		}
		a.field("refused", strconv.Itoa(status.Refused))
		a.field("relay", cmp.Or(status.Relay, "none is running"))
	})
	return nil
}

// eventSummary is an event as list prints it.
type eventSummary struct {
	ID              int64     `json:"id"`
	State           string    `json:"state"`
	Error           string    `json:"error"`
	Time            time.Time `json:"time"`
	Topic           string    `json:"topic"`
	Key             string    `json:"key"`
	RecordKey       *string   `json:"record_key"`
	RecordKeyBase64 string    `json:"record_key_base64,omitempty"`
	Bytes           int       `json:"bytes"`
}

func summarizeEvent(e *outbox.Entry) eventSummary {
	state := "waiting"
	switch {
	case e.Refused:
		state = "refused"
	case e.Reason != "":
		state = "retrying"
	}
	return eventSummary{
		ID: e.ID, State: state, Error: e.Reason, Time: ago(e.Age), Topic: e.Topic, Key: e.Key,
		RecordKey: nullable(e.RecordKey, e.RecordKey == ""), RecordKeyBase64: exact(e.RecordKey), Bytes: len(e.Body),
	}
}

func (a *app) listEvent(e *outbox.Entry) {
	const nameWidth, errorWidth = 32, 100
	summary := summarizeEvent(e)
	a.result(summary, func() {
		a.heading("ID", "AGE", "STATE", "TOPIC", "RECORD KEY", "ERROR")
		a.row(strconv.FormatInt(e.ID, 10), text.Duration(e.Age).String(), summary.State, text.Short(e.Topic, nameWidth),
			text.Short(cmp.Or(e.RecordKey, "-"), nameWidth), text.Short(e.Reason, errorWidth))
	})
}

func (a *app) showEvent(e *outbox.Entry) {
	summary := summarizeEvent(e)
	a.result(struct {
		eventSummary
		content
	}{summary, contentOf(e.Headers, e.Body)}, func() {
		a.gap()
		a.field("id", strconv.FormatInt(e.ID, 10))
		a.field("state", summary.State)
		a.field("error", e.Reason)
		a.field("added", when(summary.Time))
		a.row("topic", e.Topic)
		a.row("key", e.Key)
		a.field("record key", e.RecordKey)
		a.showContent(e.Headers, e.Body)
	})
}
