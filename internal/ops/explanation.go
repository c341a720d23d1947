package ops

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/internal/status"
	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/store"
)

// An Explanation is what is known of one record, dead letter or unfinished message.
type Explanation struct {
	// Key is empty for a record that was found by its ID, since the store keeps only a hash of the key.
	Key      string          `json:"key"`
	Consumer string          `json:"consumer,omitempty"`
	State    State           `json:"state"`
	Topic    string          `json:"topic,omitempty"`
	Tenant   string          `json:"tenant,omitempty"`
	Record   string          `json:"record,omitempty"`
	Since    time.Time       `json:"since,omitzero"`
	Position string          `json:"position,omitempty"`
	Lane     string          `json:"lane,omitempty"`
	Holder   string          `json:"holder,omitempty"`
	Until    time.Time       `json:"until,omitzero"`
	Attempts int             `json:"attempts,omitempty"`
	Letter   string          `json:"letter,omitempty"`
	Reason   consumer.Reason `json:"reason,omitempty"`
	Error    string          `json:"error,omitempty"`
	Mismatch *Mismatch       `json:"mismatch,omitempty"`
	Next     string          `json:"next,omitempty"`
}

// A Mismatch is what is known of two different messages with one key.
type Mismatch struct {
	// FirstDone is when the first was handled. It is zero if its record wasn't read, or is gone.
	FirstDone   time.Time `json:"first_done,omitzero"`
	FirstRecord string    `json:"first_record"`
	// The rest describes the second, which is the dead letter.
	Published time.Time `json:"published,omitzero"`
	Bytes     int       `json:"bytes"`
	// Excerpt is the start of its body, if that is text.
	Excerpt string `json:"excerpt,omitempty"`
}

// ExplainRecord explains a record that exists. The key may be empty.
func ExplainRecord(key string, r store.Record) Explanation {
	e := Explanation{
		Key: key, Consumer: r.Scope.Name, State: StateOf(r), Topic: r.Scope.Topic, Tenant: r.Scope.Tenant, Record: r.ID.String(), Since: ago(r.Age),
	}
	if r.State == store.StateClaimed {
		e.Holder, e.Since, e.Until = r.Holder, ClaimedAt(r), ago(-r.LeaseLeft)
	}
	switch e.State {
	case Done:
		e.Next = "Nothing: copies are skipped. To let it run again: " + forgetCommand(key, r.Scope)
	case Held:
		e.Next = "Wait: its handler is running. If the holder has died, another takes over when the lease ends."
	case Abandoned:
		e.Next = "Its holder died or was cut off, and the effect may have happened. See that a consumer is running: it takes the key over."
	case DeadLettered:
		match := letterInReason.FindStringSubmatch(r.Reason)
		e.Letter, e.Reason, e.Error = match[1], consumer.Reason(match[2]), match[3]
		e.Next = e.nextForLetter()
	default:
		e.Error = r.Reason
		e.Next = "The last attempt did not finish, and a running consumer tries again. Mend the cause before the attempts run out."
	}
	return e
}

func forgetCommand(key string, scope store.Scope) string {
	args := []string{"--topic", scope.Topic}
	if scope.Tenant != "" {
		args = append(args, "--tenant", scope.Tenant)
	}
	if strings.HasPrefix(key, "-") {
		args = append(args, "--")
	} else if key == "" {
		key = "KEY"
	}
	return Command(scope.Name, "forget", append(args, key)...)
}

func (e *Explanation) nextForLetter() string {
	if e.Reason == consumer.ReasonMismatch {
		return fmt.Sprintf("The key was done with another payload. If this one is new work: %s\nIf not: %s",
			Command(e.Consumer, "dlq replay", e.Letter, "--new-key", "KEY"), Command(e.Consumer, "dlq discard", e.Letter))
	}
	if e.Reason == consumer.ReasonParked {
		return "An earlier message of its lane is a dead letter. Mend that one's cause and replay it, and this one follows. " +
			"To find its lane: " + Command(e.Consumer, "dlq show", e.Letter)
	}
	return "Mend the cause, then: " + Command(e.Consumer, "dlq replay", e.Letter)
}

// addLetter adds what a waiting letter tells.
func (e *Explanation) addLetter(l *consumer.Letter) {
	m := &l.Message
	e.Key, e.Since, e.Position, e.Attempts = m.Key, l.Time, m.Position.String(), l.Attempts
	e.Letter, e.Reason, e.Error = l.ID, l.Reason, l.Error
	if e.Next = e.nextForLetter(); l.Reason != consumer.ReasonMismatch {
		return
	}
	e.Mismatch = &Mismatch{FirstRecord: m.ID.String(), Published: m.Position.Time, Bytes: len(m.Body)}
	if utf8.Valid(m.Body) {
		const longest = 300
		e.Mismatch.Excerpt = strings.Clone(text.Short(string(m.Body), longest))
	}
	if !canon.IsJSON(m.Body) {
		e.Next = "Take care, as a new key could repeat the work: " + canon.EncodingAdvice + ".\n" + e.Next
	}
}

// addReport adds what the instance that holds the message tells. That is all there is to
// know of one that has yet to start, or whose transactions have left no record.
func (e *Explanation) addReport(instance string, m *status.Message) {
	if e.Key == "" {
		e.Key = m.Key
	}
	e.Position, e.Lane, e.Attempts = m.Position, m.Lane, m.Attempts
	if e.Holder == "" {
		e.Holder = instance
	}
	if e.Error == "" {
		e.Error = m.Error
	}
	if e.State != "" {
		return
	}
	e.Topic, e.Record, e.Since = m.Topic, m.Record, ago(time.Duration(m.Seconds*float64(time.Second)))
	e.State, e.Next = Retrying, "It holds up the messages behind it in its lane. Mend the cause before the attempts run out."
	if m.Error == "" {
		e.State, e.Next = Unfinished, "It is running, or waits its turn. To see whether the consumer is paused: "+Command(e.Consumer, "status")
	}
}
