package natskv

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var errStrayReply = errors.New("something other than JetStream answers on the bucket's subjects")

// An apiReply is the answer to a write, or to a read from the leader.
type apiReply struct {
	Error *jetstream.APIError `json:"error"`
	// Sequence is the revision of a write that landed.
	Sequence uint64 `json:"seq"`
	Message  struct {
		Sequence uint64    `json:"seq"`
		Header   []byte    `json:"hdrs"`
		Data     []byte    `json:"data"`
		Time     time.Time `json:"time"`
	} `json:"message"`
}

// decodeReply returns an error unless the reply holds a revision.
func decodeReply(message *nats.Msg) (apiReply, error) {
	var reply apiReply
	if len(message.Data) == 0 && message.Header.Get("Status") == "503" {
		return reply, nats.ErrNoResponders
	}
	err := json.Unmarshal(message.Data, &reply)
	switch {
	case err == nil && reply.Error != nil:
		return reply, reply.Error
	case err != nil || reply.Sequence == 0 && reply.Message.Sequence == 0:
		return reply, errStrayReply
	}
	return reply, nil
}

// The header and value with which the key-value API marks a deleted key.
const (
	operationHeader = "KV-Operation"
	operationDelete = "DEL"
)

// isMarker reports whether a stored message stands for a deleted or expired key.
func isMarker(header nats.Header) bool {
	return header.Get(operationHeader) != "" || header.Get(jetstream.MarkerReasonHeader) != ""
}
