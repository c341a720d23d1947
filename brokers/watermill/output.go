package watermill

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/semel-go/semel/store"
)

// A handler's output is stored as nothing if there is none. Otherwise it is the
// version and then each message, with each text behind its length as a varint:
//
//	UUID, payload, the number of metadata, and each name and value
//
// Unlike JSON this keeps any bytes, and a payload takes no more than its size.
const outputVersion = 1

var errOutputFormat = fmt.Errorf("%w: the stored output is damaged, or from a newer release", store.ErrResultLost)

func encodeOutput(output []*message.Message) []byte {
	if len(output) == 0 {
		return nil
	}
	data := []byte{outputVersion}
	for _, msg := range output {
		data = appendText(appendText(data, msg.UUID), []byte(msg.Payload))
		data = binary.AppendUvarint(data, uint64(len(msg.Metadata)))
		for _, name := range slices.Sorted(maps.Keys(msg.Metadata)) {
			data = appendText(appendText(data, name), msg.Metadata[name])
		}
	}
	return data
}

func appendText[T string | []byte](data []byte, text T) []byte {
	return append(binary.AppendUvarint(data, uint64(len(text))), text...)
}

func decodeOutput(ctx context.Context, data []byte) ([]*message.Message, error) {
	if len(data) == 0 {
		return nil, nil
	}
	in := outputReader{rest: data[1:], damaged: data[0] != outputVersion}
	var output []*message.Message
	for len(in.rest) > 0 && !in.damaged {
		msg := message.NewMessageWithContext(ctx, string(in.text()), in.text())
		for range in.size() {
			msg.Metadata.Set(string(in.text()), string(in.text()))
		}
		output = append(output, msg)
	}
	if in.damaged {
		return nil, errOutputFormat
	}
	return output, nil
}

type outputReader struct {
	rest    []byte
	damaged bool
}

// size reads a length or a count, which can't be more than the bytes that are left.
func (r *outputReader) size() int {
	size, n := binary.Uvarint(r.rest)
	if n <= 0 || size > uint64(len(r.rest[n:])) {
		r.rest, r.damaged = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return int(size)
}

func (r *outputReader) text() []byte {
	size := r.size()
	if size == 0 {
		return nil
	}
	text := r.rest[:size:size]
	r.rest = r.rest[size:]
	return text
}
