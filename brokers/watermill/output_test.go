package watermill

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

const storedOutput = "\x01" + "\x02u1\x02\x00\xff\x02\x01a\x00\x01b\x01\xfe" + "\x00\x00\x00"

func TestOutputKeepsItsStoredForm(t *testing.T) {
	output := []*message.Message{message.NewMessage("u1", []byte("\x00\xff")), message.NewMessage("", nil)}
	output[0].Metadata = message.Metadata{"b": "\xfe", "a": ""}
	assert.Equal(t, storedOutput, string(encodeOutput(output)))

	decoded, err := decodeOutput(t.Context(), []byte(storedOutput))
	require.NoError(t, err)
	require.Len(t, decoded, len(output))
	for i := range output {
		assert.True(t, output[i].Equals(decoded[i]), i)
	}
}

func TestOutputOfAnotherFormIsAnError(t *testing.T) {
	for _, data := range []string{"\x02" + storedOutput[1:], storedOutput[:len(storedOutput)-1], "\x01\xff\xff\xff\x7f"} {
		_, err := decodeOutput(t.Context(), []byte(data))
		assert.ErrorIs(t, err, store.ErrResultLost, "%q", data)
	}
}

func FuzzOutput(f *testing.F) {
	f.Add([]byte(storedOutput))
	f.Add([]byte("\x01\x00\x00\x7f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		output, err := decodeOutput(t.Context(), data)
		if err != nil {
			return
		}
		again, err := decodeOutput(t.Context(), encodeOutput(output))
		require.NoError(t, err)
		require.Len(t, again, len(output))
		for i := range output {
			require.True(t, output[i].Equals(again[i]))
		}
	})
}
