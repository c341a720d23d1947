package outbox

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
)

func FuzzStoredHeaders(f *testing.F) {
	f.Add(encodeHeaders(consumer.Headers{{Name: "a", Value: "b"}, {Name: "c", Null: true}}))
	f.Add([]byte{1, 1})
	f.Add([]byte{0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		headers, err := decodeHeaders(nil, data)
		if err != nil {
			return
		}
		again, err := decodeHeaders(nil, encodeHeaders(headers))
		require.NoError(t, err)
		require.Equal(t, headers, again)
	})
}
