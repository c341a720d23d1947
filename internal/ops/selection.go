package ops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/text"
)

// Reasons are all the reasons for a dead letter.
var Reasons = []consumer.Reason{
	consumer.ReasonPermanent, consumer.ReasonExhausted, consumer.ReasonMismatch,
	consumer.ReasonNoKey, consumer.ReasonNoRoute, consumer.ReasonCrashLoop, consumer.ReasonParked, consumer.ReasonUnreadable,
}

// A Selection is the dead letters that meet all of its conditions. The zero value is every letter.
type Selection struct {
	IDs     []string
	Reasons []consumer.Reason
	// Key and Lane are matched exactly. Error is text in the error, in any letter case.
	Key, Lane, Error string
	// Text is like Error, and may also be in the ID, a key, the topic or the position.
	Text string
	// Group is the ID of a [Group].
	Group string
	// After and Before bound the time at which a message became a letter.
	After, Before time.Time
}

// matcher returns a function that tells whether a letter meets the conditions other than IDs.
func (s *Selection) matcher() func(*consumer.Letter) bool {
	errorText, anyText := strings.ToLower(s.Error), strings.ToLower(s.Text)
	has := func(field, lower string) bool { return strings.Contains(strings.ToLower(field), lower) }
	mentions := func(l *consumer.Letter) bool {
		m := &l.Message
		fields := []string{l.Error, l.ID, l.Lane, m.Key, string(m.RecordKey), m.Topic, m.Position.String()}
		return slices.ContainsFunc(fields, func(field string) bool { return has(field, anyText) })
	}
	return func(l *consumer.Letter) bool {
		return (len(s.Reasons) == 0 || slices.Contains(s.Reasons, l.Reason)) &&
			(s.Key == "" || s.Key == l.Message.Key) &&
			(s.Lane == "" || s.Lane == l.Lane) &&
			(s.After.IsZero() || l.Time.After(s.After)) &&
			(s.Before.IsZero() || l.Time.Before(s.Before)) &&
			(errorText == "" || has(l.Error, errorText)) &&
			(anyText == "" || mentions(l)) &&
			(s.Group == "" || s.Group == kindOf(l).id())
	}
}

// A Shortfall is an error after which the letters that were found are still acted on.
type Shortfall struct {
	// Missing has the selected IDs that no waiting letter has.
	Missing []string
	// Unreadable counts the records that aren't letters.
	Unreadable int
}

func (s *Shortfall) Error() string {
	if len(s.Missing) > 0 {
		return fmt.Sprintf("no such dead letter is waiting: %s; it may have been replayed or discarded", strings.Join(s.Missing, ", "))
	}
	return "skipped " + text.Plural(s.Unreadable, "unreadable record")
}

// Failed reports whether err is an error, and more than a [Shortfall].
func Failed(err error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return slices.ContainsFunc(joined.Unwrap(), Failed)
	}
	_, partial := errors.AsType[*Shortfall](err)
	return err != nil && !partial
}

// errEnough ends a listing early, and is no failure.
var errEnough = errors.New("enough letters")

// EachLetter calls visit with every selected letter of the named consumer, oldest first. It goes
// past one that can't be read, and reports that, or an ID that it didn't find, as a [Shortfall].
func (s *System) EachLetter(ctx context.Context, name string, selection Selection, visit func(*consumer.Letter) error) error {
	return s.withLetters(ctx, name, func(letters consumer.DeadLetters) error { return each(ctx, letters, selection, visit) })
}

func each(ctx context.Context, letters consumer.DeadLetters, s Selection, visit func(*consumer.Letter) error) error {
	matches, missing, unreadable := s.matcher(), map[string]bool{}, 0
	for _, id := range s.IDs {
		missing[id] = true
	}
	for l, err := range letters.List(ctx) {
		if errors.Is(err, letter.ErrUnreadable) {
			unreadable++
			continue
		} else if err != nil {
			return err
		}
		if len(s.IDs) > 0 && !missing[l.ID] || !matches(l) {
			continue
		}
		if err := visit(l); errors.Is(err, errEnough) {
			return nil
		} else if err != nil {
			return err
		}
		if delete(missing, l.ID); len(s.IDs) > 0 && len(missing) == 0 {
			return nil
		}
	}
	if len(missing) > 0 || unreadable > 0 {
		return &Shortfall{slices.Sorted(maps.Keys(missing)), unreadable}
	}
	return nil
}
