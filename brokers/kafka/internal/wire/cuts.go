package wire

import (
	"context"
	"errors"

	"github.com/segmentio/kafka-go/protocol"
)

// A cut says that a leader's log doesn't hold all that was read before a position,
// as after an unclean election, or with err that the leader wouldn't tell.
type cut struct {
	// at is the offset from which the log differs, or [Unknown].
	at  int64
	err error
}

// kafka-go has no messages for OffsetForLeaderEpoch.
type (
	epochRequest struct {
		ReplicaID int32        `kafka:"min=v3,max=v3"`
		Topics    []epochTopic `kafka:"min=v3,max=v3"`
	}
	epochTopic struct {
		Name       string           `kafka:"min=v3,max=v3"`
		Partitions []epochPartition `kafka:"min=v3,max=v3"`
	}
	epochPartition struct {
		Index       int32 `kafka:"min=v3,max=v3"`
		LeaderEpoch int32 `kafka:"min=v3,max=v3"`
		Epoch       int32 `kafka:"min=v3,max=v3"`
	}
	epochResponse struct {
		ThrottleTimeMs int32 `kafka:"min=v3,max=v3"`
		Topics         []struct {
			Name       string     `kafka:"min=v3,max=v3"`
			Partitions []epochEnd `kafka:"min=v3,max=v3"`
		} `kafka:"min=v3,max=v3"`
	}
	// An epochEnd is for the latest epoch in the log that is not after the one asked for.
	epochEnd struct {
		ErrorCode int16 `kafka:"min=v3,max=v3"`
		Index     int32 `kafka:"min=v3,max=v3"`
		Epoch     int32 `kafka:"min=v3,max=v3"`
		End       int64 `kafka:"min=v3,max=v3"`
	}
)

func (*epochRequest) ApiKey() protocol.ApiKey { return protocol.OffsetForLeaderEpoch }

// findCuts returns the asks, all led by the broker at addr, whose positions are not
// in their leader's log. It needs a request only after an election.
func (c *Client) findCuts(ctx context.Context, addr string, asks []Ask) (map[Partition]cut, error) {
	cuts := map[Partition]cut{}
	var doubtful []Ask
	for _, ask := range asks {
		switch {
		case ask.Checked || ask.Epoch == Unknown || ask.Leader.Epoch == Unknown:
		case ask.Epoch > ask.Leader.Epoch:
			cuts[ask.Partition] = cut{at: Unknown}
		case ask.Epoch < ask.Leader.Epoch:
			doubtful = append(doubtful, ask)
		}
	}
	if len(doubtful) == 0 {
		return cuts, nil
	}
	ends, err := c.epochEnds(ctx, addr, doubtful)
	if errors.Is(err, errNotOffered) {
		return cuts, nil
	} else if err != nil {
		return nil, err
	}
	for _, ask := range doubtful {
		switch end, answered := ends[ask.Partition]; {
		case !answered:
			cuts[ask.Partition] = cut{err: errUnanswered}
		case end.ErrorCode != 0:
			cuts[ask.Partition] = cut{err: Code(end.ErrorCode)}
		case end.Epoch == ask.Epoch && end.End != Unknown && end.End < ask.Offset:
			cuts[ask.Partition] = cut{at: end.End}
		case end.Epoch < ask.Epoch && end.Epoch != Unknown:
			// The log lacks the whole epoch, and may differ from well before end.End.
			cuts[ask.Partition] = cut{at: Unknown}
		}
	}
	return cuts, nil
}

func (c *Client) epochEnds(ctx context.Context, addr string, asks []Ask) (map[Partition]epochEnd, error) {
	req := &epochRequest{ReplicaID: notAReplica}
	for _, asks := range byTopic(asks) {
		topic := epochTopic{Name: asks[0].Topic}
		for _, ask := range asks {
			topic.Partitions = append(topic.Partitions, epochPartition{ask.Index, ask.Leader.Epoch, ask.Epoch})
		}
		req.Topics = append(req.Topics, topic)
	}
	var res epochResponse
	err := c.Call(ctx, addr, 0, req, &res)
	ends := map[Partition]epochEnd{}
	for _, t := range res.Topics {
		for _, end := range t.Partitions {
			ends[Partition{t.Name, end.Index}] = end
		}
	}
	return ends, err
}
