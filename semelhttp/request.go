package semelhttp

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"

	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

const (
	keyHeader = "Idempotency-Key"
	maxKey    = 255
)

// readCall identifies a request, and reads its body. The call's Key is empty if the
// request has none and needs none.
func (c *Config) readCall(w http.ResponseWriter, r *http.Request) (store.Call, []byte, *problem) {
	call := store.Call{
		Scope: store.Scope{Name: c.Name, Topic: r.Method + " " + r.URL.Path}, Lease: c.Lease, Retention: c.Retention,
		Origin: store.Origin{System: "http", Destination: r.Pattern, Headers: r.Header, Key: observe.KeyIdempotencyHeader},
	}
	switch values := r.Header.Values(keyHeader); {
	case len(values) == 0 && !c.Optional:
		return call, nil, &missingKey
	case len(values) > 1:
		return call, nil, &malformedKey
	case len(values) == 1:
		if call.Key = parseKey(values[0]); call.Key == "" || len(call.Key) > maxKey {
			return call, nil, &malformedKey
		}
	}
	if c.Tenant != nil && call.Key != "" {
		if call.Scope.Tenant = c.Tenant(r); call.Scope.Tenant == "" {
			return call, nil, &noTenant
		}
	}

	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, c.MaxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return call, nil, &bodyTooLarge
	} else if err != nil {
		return call, nil, &unreadableBody
	}
	call.Payload = c.Fingerprint.Message(store.Payload{
		Topic: call.Scope.Topic, Headers: r.Header, RecordKey: sortedQuery(r), Body: withoutBoundary(r, body),
	})
	return call, body, nil
}

// parseKey reads a string as RFC 8941 quotes it, or the bare key that many clients send.
// It returns "" for anything else, such as two keys that a proxy has joined.
func parseKey(value string) string {
	if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
		return ""
	}
	rest, quoted := strings.CutPrefix(strings.TrimSpace(value), `"`)
	if !quoted {
		if strings.ContainsAny(rest, `,"`) {
			return ""
		}
		return rest
	}
	var key strings.Builder
	for i := 0; i < len(rest); i++ {
		switch rest[i] {
		case '"':
			if after := rest[i+1:]; after != "" && after[0] != ';' { // Parameters have no meaning yet.
				return ""
			}
			return key.String()
		case '\\':
			if i++; i == len(rest) || rest[i] != '"' && rest[i] != '\\' {
				return ""
			}
		}
		key.WriteByte(rest[i])
	}
	return ""
}

// sortedQuery keeps the order of one name's values, and a query that doesn't parse as it is.
func sortedQuery(r *http.Request) []byte {
	if r.URL.RawQuery == "" {
		return nil
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return []byte(r.URL.RawQuery)
	}
	return []byte(query.Encode())
}

// withoutBoundary drops what a client chooses at random each time it sends a multipart form.
func withoutBoundary(r *http.Request, body []byte) []byte {
	contentType := r.Header.Get("Content-Type")
	if !strings.HasPrefix(strings.ToLower(contentType), "multipart/") {
		return body
	}
	_, parameters, _ := mime.ParseMediaType(contentType)
	return bytes.ReplaceAll(body, []byte("--"+parameters["boundary"]), []byte("--"))
}
