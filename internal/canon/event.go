package canon

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
)

// An Event is the content of a CloudEvent, however it travelled.
type Event struct {
	Type, Subject string
	Data          []byte
}

// Structured writes the event in one of the many ways that it could be sent: with
// data if that is JSON, and with data_base64 if not.
func (e Event) Structured() []byte {
	doc := append(make([]byte, 0, 256+len(e.Data)), `{"specversion":"1.0","source":"-","id":"-"`...)
	doc = appendQuoted(append(doc, `,"type":`...), e.Type)
	if e.Subject != "" {
		doc = appendQuoted(append(doc, `,"subject":`...), e.Subject)
	}
	switch {
	case len(e.Data) == 0:
	case IsJSON(e.Data):
		doc = append(append(doc, `,"data":`...), bytes.TrimPrefix(e.Data, []byte("\uFEFF"))...)
	default:
		doc = append(base64.StdEncoding.AppendEncode(append(doc, `,"data_base64":"`...), e.Data), '"')
	}
	return append(doc, '}')
}

// appendQuoted differs from encoding/json in that it keeps bytes that aren't UTF-8.
func appendQuoted(dst []byte, text string) []byte {
	dst = append(dst, '"')
	for _, c := range []byte(text) {
		if c < ' ' || c == '"' || c == '\\' {
			dst = fmt.Appendf(dst, `\u%04x`, c)
		} else {
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}

// EncodedEvent returns the content of a structured CloudEvent whose data is wrapped
// in a string: as data_base64, or as text of a type other than JSON.
func EncodedEvent(body []byte) (event Event, ok bool) {
	if _, _, ok := CloudEvent(body); !ok {
		return event, false
	}
	member := func(name string) string {
		text, _ := Lookup(body, name)
		return text
	}
	if !bytes.Contains(body, []byte("data_base64")) && !bytes.Contains(body, []byte("datacontenttype")) {
		return event, false
	}
	if encoded := member("data_base64"); encoded != "" {
		_, noData := Lookup(body, "data")
		var err error
		if event.Data, err = base64.StdEncoding.DecodeString(encoded); err != nil || !errors.Is(noData, ErrMissing) {
			return event, false
		}
	} else if !isJSONType(member("datacontenttype")) {
		event.Data = []byte(member("data"))
	}
	if len(event.Data) == 0 {
		return event, false
	}
	event.Type, event.Subject = member("type"), member("subject")
	return event, true
}

func isJSONType(contentType string) bool {
	mediaType, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	return mediaType == "" || strings.HasSuffix(strings.TrimSpace(mediaType), "json")
}

// IsEventOfType reports whether body is a structured CloudEvent of that type.
func IsEventOfType(body []byte, eventType string) bool {
	if _, _, ok := CloudEvent(body); !ok {
		return false
	}
	found, _ := Lookup(body, "type")
	return found == eventType
}

// InData turns patterns for the body of a binary CloudEvent into patterns for its
// structured form. Those that were written for that form stay as well.
func InData(patterns []string) []string {
	moved := make([]string, 0, 2*len(patterns))
	for _, pattern := range patterns {
		moved = append(moved, "data."+pattern)
		if strings.HasPrefix(pattern, "data.") {
			moved = append(moved, pattern)
		}
	}
	return moved
}
