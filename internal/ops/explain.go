package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/internal/status"
	"github.com/semel-go/semel/store"
)

// A MessageReader is a [Broker] that can read a message again, which leads from a position to a key.
type MessageReader interface {
	// MessageAt returns nil if the broker has no message there.
	MessageAt(ctx context.Context, position consumer.Position) (*consumer.Message, error)
}

// Explain says what became of a key, a record's ID, a letter's ID or a position, for the named
// consumers or else for all that report to the store. With an error it returns what it found before.
func (s *System) Explain(ctx context.Context, typed string, names ...string) (_ []Explanation, err error) {
	if len(names) == 0 {
		if names, err = s.Consumers(ctx); err != nil {
			return nil, err
		}
	}
	in := &inquiry{System: s, term: readTerm(typed), consumers: names, waiting: map[string]bool{}, listed: map[string]bool{}}
	for _, step := range []func(context.Context) error{in.searchRecords, in.readReports, in.readLetters, in.readMessage, in.scanForLetter} {
		if err = errors.Join(err, step(ctx)); Failed(err) {
			break
		}
	}
	for i := range in.found {
		if e := &in.found[i]; e.Letter != "" && in.listed[e.Consumer] && !in.waiting[e.Letter] {
			e.Next = "The letter no longer waits. If it was replayed, it runs when the consumer does. If it was discarded, send the message again."
		}
	}
	if len(in.found) == 0 && !Failed(err) {
		in.found = []Explanation{{Key: typed, State: Unknown, Next: in.nextForUnknown()}}
	}
	return in.found, err
}

// An inquiry gathers what the store, the instances and the broker know of a term.
type inquiry struct {
	*System
	term      term
	consumers []string

	found []Explanation
	// listed has the consumers whose letters were read, and waiting those of the found letters that were among them.
	listed, waiting map[string]bool
	// defaultKey is the key of the message at the term's position, unless Config.Key gives it another.
	defaultKey string
}

// where returns the explanation that matches, which is fresh if none did.
func (in *inquiry) where(matches func(Explanation) bool, fresh Explanation) *Explanation {
	i := slices.IndexFunc(in.found, matches)
	if i < 0 {
		i, in.found = len(in.found), append(in.found, fresh)
	}
	return &in.found[i]
}

func (in *inquiry) addRecord(key string, r store.Record) *Explanation {
	fresh := ExplainRecord(key, r)
	return in.where(func(e Explanation) bool { return e.Record == fresh.Record }, fresh)
}

// addID adds the record with that ID, if there is one, and returns it.
func (in *inquiry) addID(ctx context.Context, key string, id store.ID) (store.Record, error) {
	r, err := in.find(ctx, id)
	if r.State != store.StateMissing && !notes.IsNote(r.Scope) {
		if e := in.addRecord(key, r); e.Key == "" && key != "" {
			e.Key, e.Next = key, ExplainRecord(key, r).Next
		}
	}
	return r, err
}

// addKey adds the records of a key, of every consumer in question.
func (in *inquiry) addKey(ctx context.Context, key, position string) error {
	for _, name := range in.consumers {
		records, err := in.Search(ctx, name, key)
		if err != nil {
			return err
		}
		for _, r := range records {
			if !notes.IsNote(r.Scope) {
				in.addRecord(key, r).Position = position
			}
		}
	}
	return nil
}

func (in *inquiry) searchRecords(ctx context.Context) error {
	if in.Store == nil {
		return nil
	}
	if err := in.addKey(ctx, in.term.key, ""); err != nil || in.term.record == nil {
		return err
	}
	_, err := in.addID(ctx, "", *in.term.record)
	return err
}

func (in *inquiry) readReports(ctx context.Context) error {
	if in.Store == nil {
		return nil
	}
	activities, err := in.Activities(ctx, in.consumers...)
	if err != nil {
		return err
	}
	for _, activity := range activities {
		for _, instance := range activity.Instances {
			if err := in.readReport(ctx, activity.Consumer, &instance); err != nil {
				return err
			}
		}
	}
	return nil
}

func (in *inquiry) readReport(ctx context.Context, name string, instance *status.Instance) error {
	held := instance.Failing
	if instance.Oldest != nil {
		held = append(held, *instance.Oldest)
	}
	for _, m := range held {
		if instance.State == status.Gone || !in.term.names(m.Key, m.Record, m.Position) {
			continue
		}
		if id := readTerm(m.Record).record; id != nil {
			if _, err := in.addID(ctx, m.Key, *id); err != nil {
				return err
			}
		}
		// A record that says that it has finished is newer than the report.
		e := in.where(func(e Explanation) bool { return e.Record == m.Record }, Explanation{Consumer: name})
		if e.State != Done && e.State != DeadLettered {
			e.addReport(instance.Instance, &m)
		}
	}
	return nil
}

func (in *inquiry) readLetters(ctx context.Context) (shortfalls error) {
	if in.Broker == nil {
		return nil
	}
	for _, name := range in.consumers {
		err := in.EachLetter(ctx, name, Selection{}, func(l *consumer.Letter) error { return in.readLetter(ctx, name, l) })
		switch {
		case errors.Is(err, letter.ErrNotSetUp) && in.Store != nil:
			continue // Its letters go elsewhere.
		case Failed(err):
			return err
		}
		in.listed[name], shortfalls = true, errors.Join(shortfalls, err)
	}
	return shortfalls
}

func (in *inquiry) readLetter(ctx context.Context, name string, l *consumer.Letter) error {
	m, isThis := &l.Message, func(e Explanation) bool { return e.Letter == l.ID && e.Consumer == name }
	if l.ID != in.term.letter && !in.term.names(m.Key, m.ID.String(), m.Position.String()) && !slices.ContainsFunc(in.found, isThis) {
		return nil
	}
	var record store.Record
	if in.Store != nil && m.ID != (store.ID{}) {
		var err error
		if record, err = in.addID(ctx, m.Key, m.ID); err != nil {
			return err
		}
	}
	in.waiting[l.ID] = true
	e := in.where(isThis, Explanation{Consumer: name, State: DeadLettered})
	if e.addLetter(l); e.Topic == "" || e.Topic == letterTopic {
		e.Topic, e.Record = m.Topic, ""
	}
	if e.Mismatch != nil && record.State == store.StateDone {
		e.Mismatch.FirstDone = ago(record.Age)
	}
	return nil
}

// readMessage goes from a position to a key by way of the message, as no record holds a position.
func (in *inquiry) readMessage(ctx context.Context) error {
	reader, ok := in.Broker.(MessageReader)
	if !ok || in.Store == nil || in.term.position == nil || len(in.found) > 0 {
		return nil
	}
	m, err := reader.MessageAt(ctx, *in.term.position)
	if m == nil {
		return err
	}
	request, _, err := new(consumer.Identity).Of(m)
	if err != nil {
		return nil // It has no key.
	}
	in.defaultKey = request.Key
	return in.addKey(ctx, request.Key, m.Position.String())
}

// scanForLetter reads the whole store for the record of a letter that doesn't wait on the broker.
func (in *inquiry) scanForLetter(ctx context.Context) error {
	if in.Store == nil || in.term.letter == "" || len(in.found) > 0 {
		return nil
	}
	return in.EachRecord(ctx, "", func() {}, func(r store.Record) (more bool) {
		if StateOf(r) == DeadLettered && slices.Contains(in.consumers, r.Scope.Name) && ExplainRecord("", r).Letter == in.term.letter {
			in.addRecord("", r)
		}
		return len(in.found) == 0
	})
}

func (in *inquiry) nextForUnknown() string {
	switch {
	case in.Store == nil:
		return "No dead letter has this key, ID or position. Give --store to learn whether it is done."
	case len(in.consumers) == 0:
		return "No consumer reports to this store. Name one with --name."
	case in.defaultKey != "":
		return fmt.Sprintf("The broker has this message, and its default key %q has no record. It has not finished, was filtered, "+
			"or was purged. If Config.Key reads another key from it, look that one up.", in.defaultKey)
	case in.term.position != nil && in.Broker == nil:
		return "No instance reports this position as failing. Give --broker to look in the dead letters, and for the message's key."
	case in.term.position != nil:
		return "No dead letter or failing message has this position, and the message could not be read from the broker. Look up its key."
	case in.term.letter != "":
		return "No dead letter or record has this ID or key. A letter that was replayed and then handled leaves none: look up its key."
	}
	return "It has not arrived, its transaction is open or was rolled back, or its record was forgotten or purged.\n" +
		"Check the key and the consumer's name, and that the consumer is running. A message with no key shows in: " +
		Command(in.consumers[0], "dlq list", "--reason", string(consumer.ReasonNoKey))
}
