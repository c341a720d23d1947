package group

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
)

func TestPartitionsAreSharedEvenlyAcrossTopicsAmongTheirReaders(t *testing.T) {
	both := []string{"y", "x"}
	shares := share(
		map[string][]string{"a": both, "b": both, "c": both, "d": {"z"}, "missing": both},
		map[string]int{"a": 1, "b": 1, "c": 2, "d": 1},
	)
	assert.Equal(t, map[string][]wire.Partition{
		"x": {{Topic: "a"}, {Topic: "c"}},
		"y": {{Topic: "b"}, {Topic: "c", Index: 1}},
		"z": {{Topic: "d"}},
	}, shares)
}
