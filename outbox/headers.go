package outbox

import (
	"encoding/binary"
	"errors"

	"github.com/semel-go/semel/consumer"
)

// Headers are stored one after another, and as null if there are none. Each is two signed
// varints and two texts: the length of the name, the name, the length of the value or -1 for
// a null, and the value. The table's version covers this format.

var errDamagedHeaders = errors.New("its stored headers are damaged")

func encodeHeaders(headers consumer.Headers) (data []byte) {
	for _, h := range headers {
		data = append(binary.AppendVarint(data, int64(len(h.Name))), h.Name...)
		if h.Null {
			data = binary.AppendVarint(data, -1)
		} else {
			data = append(binary.AppendVarint(data, int64(len(h.Value))), h.Value...)
		}
	}
	return data
}

func decodeHeaders(headers consumer.Headers, data []byte) (consumer.Headers, error) {
	next := func() (text string, null, ok bool) {
		size, n := binary.Varint(data)
		if n <= 0 || size < -1 || size > int64(len(data)-n) {
			return "", false, false
		}
		end := n + int(max(size, 0))
		text, data = string(data[n:end]), data[end:]
		return text, size == -1, true
	}
	for len(data) > 0 {
		name, nameless, nameOK := next()
		value, null, valueOK := next()
		if nameless || !nameOK || !valueOK {
			return headers, errDamagedHeaders
		}
		headers = append(headers, consumer.HeaderField{Name: name, Value: value, Null: null})
	}
	return headers, nil
}
