package natskv

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/store"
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

func decodeReply(message *nats.Msg) (apiReply, error) {
	var reply apiReply
	switch {
	case len(message.Data) == 0 && message.Header.Get("Status") == "503":
		return reply, nats.ErrNoResponders
	case json.Unmarshal(message.Data, &reply) != nil:
		return reply, errStrayReply
	case reply.Error != nil:
		return reply, reply.Error
	}
	return reply, nil
}

// decodeAck returns the revision of a write that landed. It reads the usual ack,
// {"stream":"KV_semel","seq":7}, without the cost of a JSON decoder.
func decodeAck(message *nats.Msg) (store.Revision, error) {
	if rest, ok := bytes.CutPrefix(message.Data, []byte(`{"stream":"KV_`)); ok {
		_, rest, _ = bytes.Cut(rest, []byte(`"`))
		digits := bytes.TrimSuffix(bytes.TrimPrefix(rest, []byte(`,"seq":`)), []byte(`}`))
		if sequence, err := strconv.ParseUint(string(digits), 10, 64); err == nil && sequence > 0 {
			return store.Revision(sequence), nil
		}
	}
	reply, err := decodeReply(message)
	if err == nil && reply.Sequence == 0 {
		err = errStrayReply
	}
	return store.Revision(reply.Sequence), err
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
