package consumer_test

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/retry"
)

func TestJSONRefusesTextThatItWouldRepair(t *testing.T) {
	for body, want := range map[string]string{
		"\"caf\xe9-1\"": "isn't UTF-8", "{\"caf\xe8\":1}": "isn't UTF-8", "\"\xed\xa0\x80\"": "isn't UTF-8",
		`"a\ud800"`: `\ud800`, `"\uDC00\ud800"`: `\uDC00`, `"\ud83d\u0041"`: `\ud83d`, `"\\\udfff"`: `\udfff`,
	} {
		err := sentMessage(body).JSON(new(any))
		assert.ErrorContains(t, err, want, body)
		assert.True(t, retry.IsPermanent(err), body)
	}
	for body, want := range map[string]string{`"café"`: "café", `"\ud83d\ude00"`: "😀", `"\\ud800"`: `\ud800`, "\uFEFF\"\uFFFD\"": "\uFFFD"} {
		var got string
		require.NoError(t, sentMessage(body).JSON(&got), body)
		assert.Equal(t, want, got)
	}
}

func TestSizeCountsTheMemoryOfEmptyHeaders(t *testing.T) {
	m := consumer.Message{Headers: make(consumer.Headers, 10_000)}
	assert.GreaterOrEqual(t, m.Size(), len(m.Headers)*int(unsafe.Sizeof(m.Headers[0])))
}
