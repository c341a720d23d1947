package canon

import "bytes"

const versionName = "specversion"

// CloudEvent returns the source and the id of a structured CloudEvent: an object
// with one specversion, one source and one id, none of them empty.
func CloudEvent(data []byte) (source, id string, ok bool) {
	var s scanner
	if s.reset(data); !s.mayBeEvent() {
		return "", "", false
	}
	var event envelope
	_, i := s.peek(0)
	i, more := s.open(i, '}')
	for ; more; i, more = s.next(i, '}') {
		name, value := s.name(i)
		i = event.read(&s, name, value)
	}
	if !s.endsAt(i) || !event.valid() {
		return "", "", false
	}
	return string(event.source), string(event.id), true
}

// mayBeEvent spares most other documents a pass. An escaped letter could hide the name.
func (s *scanner) mayBeEvent() bool {
	has := func(text string) bool { return bytes.Contains(s.data, []byte(text)) }
	first, _ := s.peek(0)
	// A search stops wherever it meets its first letter, and v is much rarer than s.
	return first == '{' && (has("version") && has(versionName) || has(`\u00`) && (has(`\u006`) || has(`\u007`)))
}

// An envelope gathers the attributes that make an object a CloudEvent.
type envelope struct {
	version, source, id []byte
	found               int
}

// read passes the value of the member with that name.
func (e *envelope) read(s *scanner, name []byte, i int) int {
	var attribute *[]byte
	switch string(name) {
	case versionName:
		attribute = &e.version
	case "source":
		attribute = &e.source
	case "id":
		attribute = &e.id
	default:
		return s.skip(i)
	}
	*attribute, i, _ = s.scalar(i)
	s.decoded = s.decoded[len(s.decoded):] // The next string must not overwrite the attribute.
	e.found++
	return i
}

func (e *envelope) valid() bool {
	return e.found == 3 && len(e.version) > 0 && len(e.source) > 0 && len(e.id) > 0
}

// isEventContent reports whether the member at hand says what happened, rather
// than how the event travelled. To CloudEvents, null is the same as absent.
func (s *scanner) isEventContent(name []byte, value int) bool {
	switch string(name) {
	case "type", "subject", "data", "data_base64":
		first, _ := s.peek(value)
		return first != 'n'
	}
	return false
}
