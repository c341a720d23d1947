package semelhttp

import (
	"encoding/json"
	"net/http"
)

// A problem is an answer of the middleware's own, in the form of RFC 9457.
type problem struct {
	Type   string `json:"type,omitempty"`
	Status int    `json:"status"`
	Title  string `json:"title"`
	Detail string `json:"detail"`
}

var (
	missingKey = problem{Status: http.StatusBadRequest, Title: "Idempotency-Key is missing",
		Detail: "Send a unique key, such as a UUID, in the Idempotency-Key header, and the same one with every retry."}
	malformedKey = problem{Status: http.StatusBadRequest, Title: "Idempotency-Key is malformed",
		Detail: "Send one Idempotency-Key header, with a quoted string of 1 to 255 printable ASCII characters."}
	unreadableBody = problem{Status: http.StatusBadRequest, Title: "The body can't be read",
		Detail: "Nothing was done. Send the request again."}
	noTenant = problem{Status: http.StatusForbidden, Title: "The request has no account",
		Detail: "An Idempotency-Key belongs to an account, and this request wasn't authenticated as one."}
	keyBusy = problem{Status: http.StatusConflict, Title: "A request with this Idempotency-Key is running",
		Detail: "Send the same request again to get its response."}
	responseLost = problem{Status: http.StatusGone, Title: "The response was not kept",
		Detail: "A request with this Idempotency-Key was carried out, but its response can't be sent again. A new key would repeat it."}
	bodyTooLarge = problem{Status: http.StatusRequestEntityTooLarge, Title: "The body is too large",
		Detail: "Nothing was done."}
	keyReused = problem{Status: http.StatusUnprocessableEntity, Title: "Idempotency-Key is already used",
		Detail: "This key was used with another body or query. A new request needs a new key."}
	notCommitted = problem{Status: http.StatusInternalServerError, Title: "The request failed",
		Detail: "Send it again with the same Idempotency-Key."}
	storeDown = problem{Status: http.StatusServiceUnavailable, Title: "The request can't be recorded now",
		Detail: "Send it again with the same Idempotency-Key."}
)

func (p problem) write(w http.ResponseWriter, docs string) {
	p.Type = docs
	w.Header().Set("Content-Type", "application/problem+json")
	if p.Status == http.StatusConflict || p.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // The client may have gone.
}
