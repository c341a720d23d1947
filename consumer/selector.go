package consumer

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/semel-go/semel/internal/canon"
)

// A Selector reads a key, a scope, a tenant or an ordering key from a message,
// which it must not change. [Header] and [Field] make the usual ones.
type Selector func(m *Message) (string, error)

// Header selects the header with that name, in any letter case. It fails if the
// header is missing or empty, or repeats with another value.
func Header(name string) Selector {
	if name == "" || strings.TrimSpace(name) != name {
		return refusal{fmt.Errorf("consumer.Header: the name %q is empty or has a space around it", name)}.selector
	}
	return func(m *Message) (string, error) {
		var found headerValue
		for _, h := range m.Headers {
			if strings.EqualFold(h.Name, name) {
				found.add(h.Value)
			}
		}
		if found.value == "" {
			return "", headerError{name, headerMissing}
		}
		return found.get(name)
	}
}

// Field selects a string, a number or a boolean from a JSON body, by a path such
// as "id", "order.id" or "items.0.sku". It fails if the value is missing, null,
// empty or given twice. The numbers 7 and 7.0 and the string "7" all select 7.
//
// Several paths make a composite such as "acme|7", which no other values make.
func Field(paths ...string) Selector {
	if len(paths) == 0 {
		return refusal{errors.New("consumer.Field: give it at least one path")}.selector
	}
	for _, path := range paths {
		if err := canon.CheckPath(path); err != nil {
			return refusal{fmt.Errorf("consumer.Field: %w", err)}.selector
		}
	}
	paths = slices.Clone(paths)
	return func(m *Message) (string, error) {
		parts := make([]string, 0, 4)
		for _, path := range paths {
			part, err := canon.Lookup(m.Body, path)
			if err != nil {
				return "", fmt.Errorf("the field %q %w", path, err)
			}
			parts = append(parts, part)
		}
		return composite(parts...), nil
	}
}

// ByPartition is a [Config.OrderBy] that runs each partition's messages in turn.
// On JetStream that is the whole stream.
func ByPartition(m *Message) (string, error) {
	return m.Position.Stream + "/" + strconv.Itoa(m.Position.Partition), nil
}

// BySubject is a [Config.OrderBy] that runs the messages of one NATS subject, or of
// one Kafka topic, in turn.
func BySubject(m *Message) (string, error) { return m.Topic, nil }

// Unordered is a [Config.OrderBy] that lets any messages run side by side: an
// empty ordering key puts a message in no lane.
func Unordered(*Message) (string, error) { return "", nil }

// Select calls s, and returns a panic in it as an error.
func (s Selector) Select(m *Message) (value string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			value, err = "", fmt.Errorf("the selector panicked: %v", cause)
		}
	}()
	return s(m)
}

// Validate reports a malformed argument of the function that made s,
// so that it stops a consumer at start instead of failing every message.
func (s Selector) Validate() error {
	// Method values share their code pointer. Trying s out instead would hand a
	// user's function a message that was never sent.
	if !s.is(refusal{}.selector) {
		return nil
	}
	_, err := s(nil)
	return err
}

// is reports whether s and other are the same function.
func (s Selector) is(other Selector) bool {
	return reflect.ValueOf(s).Pointer() == reflect.ValueOf(other).Pointer()
}

// A refusal stands in for a Selector that could not be made.
type refusal struct{ err error }

func (r refusal) selector(*Message) (string, error) { return "", r.err }

// A headerError is a failure that has nothing to do with the body.
type headerError struct{ name, problem string }

const headerMissing = "is missing or empty"

func (e headerError) Error() string { return fmt.Sprintf("the header %q %s", e.name, e.problem) }

// A headerValue gathers the values that a message has for one header.
type headerValue struct {
	value    string
	conflict bool
}

func (h *headerValue) add(value string) {
	if h.value == "" {
		h.value = value
	} else if value != "" && value != h.value {
		h.conflict = true
	}
}

func (h *headerValue) get(name string) (string, error) {
	if h.conflict {
		return "", headerError{name, "is ambiguous, as it repeats with another value"}
	}
	return h.value, nil
}

var escapeBars = strings.NewReplacer(`\`, `\\`, "|", `\|`)

// composite joins the parts of a key with bars, and escapes them in place. One
// part stays as it is.
func composite(parts ...string) string {
	if len(parts) == 1 {
		return parts[0]
	}
	for i, part := range parts {
		parts[i] = escapeBars.Replace(part)
	}
	return strings.Join(parts, "|")
}
