package group

import (
	"testing"

	"github.com/segmentio/kafka-go/protocol/offsetfetch"
	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
)

func TestACommitIsReadByItsStamp(t *testing.T) {
	t.Parallel()
	here := stamp{program, "here", "topic"}
	asItIs := Offset{Next: wire.Position{Offset: 7, Epoch: wire.Unknown}}
	for metadata, want := range map[string]Offset{
		"semel here topic":   {Next: wire.Position{Offset: 7, Epoch: 3}, Ours: true},
		"semel here deleted": {Next: NoOffset, Ours: true},
		"semel there other":  asItIs,
		"semel":              asItIs,
		"":                   asItIs,
	} {
		commit := offsetfetch.ResponsePartition{CommittedOffset: 7, ComittedLeaderEpoch: 3, Metadata: metadata}
		assert.Equal(t, want, here.read(commit), metadata)
	}
}
