package consumer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/semel-go/semel/internal/canon"
)

// FirstOf selects with the first of the selectors that finds a value, for a topic whose
// producers put their IDs in different places. End with [ByPosition] to let a message
// with none through. A function passes by returning "". A value that is there but
// ambiguous is an error, as is a function's own.
func FirstOf(selectors ...Selector) Selector {
	if err := checkSelectors("FirstOf", selectors); err != nil {
		return refusal{err}.selector
	}
	selectors = slices.Clone(selectors)
	return func(m *Message) (string, error) {
		var missing error
		for _, s := range selectors {
			value, err := s(m)
			if value != "" && err == nil || err != nil && !isMissing(err) {
				return value, err
			}
			if missing == nil {
				missing = err
			} else if err != nil {
				missing = fmt.Errorf("%w, and %w", missing, err)
			}
		}
		return "", missing
	}
}

// AllOf selects a composite of what each of the selectors finds, as [Field] does for
// several paths. Every part is needed.
func AllOf(selectors ...Selector) Selector {
	if err := checkSelectors("AllOf", selectors); err != nil {
		return refusal{err}.selector
	}
	selectors = slices.Clone(selectors)
	return func(m *Message) (string, error) {
		parts := make([]string, len(selectors))
		for i, s := range selectors {
			var err error
			if parts[i], err = s(m); err != nil {
				return "", err
			} else if parts[i] == "" {
				return "", fmt.Errorf("part %d %w", i+1, canon.ErrMissing)
			}
		}
		return composite(parts...), nil
	}
}

// ByPosition selects the message's place in its broker. As a key, that catches a
// redelivery but not a producer's resend.
func ByPosition(m *Message) (string, error) {
	if m.Position == (Position{}) {
		return "", fmt.Errorf("the position %w", canon.ErrMissing)
	}
	return positionKey(m.Position), nil
}

// ByRecordKey selects Kafka's record key. That names an entity, so in a key it is
// only one part: see [AllOf].
func ByRecordKey(m *Message) (string, error) { return string(m.RecordKey), nil }

// Constant selects value for every message. As a Scope, it makes an event the same on
// whichever topic it arrives.
func Constant(value string) Selector {
	return func(*Message) (string, error) { return value, nil }
}

func isMissing(err error) bool {
	header, _ := errors.AsType[headerError](err)
	return header.problem == headerMissing || errors.Is(err, canon.ErrMissing) || errors.Is(err, canon.ErrNotJSON)
}

func checkSelectors(caller string, selectors []Selector) error {
	if len(selectors) == 0 || slices.ContainsFunc(selectors, func(s Selector) bool { return s == nil }) {
		return fmt.Errorf("consumer.%s: give it at least one selector, and none that is nil", caller)
	}
	var errs []error
	for _, s := range selectors {
		errs = append(errs, s.Validate())
	}
	return errors.Join(errs...)
}
