package nats

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/outbox"
)

const (
	// longestEventSubject leaves room in the server's control line, past which it closes the connection.
	longestEventSubject = 3000
	// largestEventHeaders is the most that a stream stores.
	largestEventHeaders = 1<<16 - 1
)

// Check refuses what the client would change on the way, as well as what the server would refuse.
func (p publisher) Check(event *outbox.Event) error {
	if err := checkEventSubject(event.Topic); err != nil {
		return fmt.Errorf("nats: %w", err)
	}
	const line = len(": \r\n")
	headers := len("NATS/1.0\r\n\r\n") + len(jetstream.MsgIDHeader) + len(event.Key) + line
	for _, h := range event.Headers {
		switch headers += len(h.Name) + len(h.Value) + line; {
		case strings.ContainsFunc(h.Name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }):
			return fmt.Errorf("nats: can't carry the header %.100q: a name is ASCII, with no space, colon or other separator", h.Name)
		case strings.ContainsAny(h.Value, "\r\n") || strings.Trim(h.Value, " \t") != h.Value:
			return fmt.Errorf("nats: can't carry the header %.100q: a value has no line break, and no space at either end", h.Name)
		}
	}
	if headers > largestEventHeaders {
		return fmt.Errorf("nats: its headers take %d bytes, and a stream stores at most %d", headers, largestEventHeaders)
	}
	// No server is set below a kilobyte in practice, and asking takes the connection's lock.
	if size := int64(headers + len(event.Body)); size > 1<<10 && p.conn != nil {
		if limit := p.conn.MaxPayload(); limit > 0 && size > limit {
			return fmt.Errorf("nats: it takes %d bytes, and the server's max_payload is %d", size, limit)
		}
	}
	return nil
}

func checkEventSubject(subject string) error {
	if len(subject) > longestEventSubject || strings.ContainsFunc(subject, func(r rune) bool { return r <= ' ' || r == 0x7f }) {
		return fmt.Errorf("a subject is up to %d bytes, with no space or control character", longestEventSubject)
	}
	if strings.HasPrefix(subject, "$") || strings.HasPrefix(subject, "_INBOX.") {
		return errors.New(`a subject that starts with "$" or "_INBOX." is for the server's own use`)
	}
	for token := range strings.SplitSeq(subject, ".") {
		if token == "" || token == "*" || token == ">" {
			return errors.New("a subject to publish to has no empty token and no wildcard")
		}
	}
	return nil
}
