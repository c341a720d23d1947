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

// An epochEnd is for the latest epoch in the log that is not after the one asked for.
type epochEnd struct {
	code   int16
	epoch  int32
	offset int64
}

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
		case end.code != 0:
			cuts[ask.Partition] = cut{err: Code(end.code)}
		case end.epoch == ask.Epoch && end.offset != Unknown && end.offset < ask.Offset:
			cuts[ask.Partition] = cut{at: end.offset}
		case end.epoch < ask.Epoch && end.epoch != Unknown:
			// The log lacks the whole epoch, and may differ from well before end.offset.
			cuts[ask.Partition] = cut{at: Unknown}
		}
	}
	return cuts, nil
}

// epochsVersion is the version of OffsetForLeaderEpoch that is used. Kafka 2.2 lacks it.
const epochsVersion = 3

func (c *Client) epochEnds(ctx context.Context, addr string, asks []Ask) (ends map[Partition]epochEnd, err error) {
	err = c.do(ctx, addr, 0, request{
		key: protocol.OffsetForLeaderEpoch, versions: []int16{epochsVersion},
		encode: func(int16) []byte { return encodeEpochs(byTopic(asks)) },
		decode: func(frame []byte, _ int16) (err error) {
			ends, err = decodeEpochs(frame)
			return err
		},
	})
	return ends, err
}

func encodeEpochs(topics [][]Ask) []byte {
	e := newEncoder(false)
	e.int32(notAReplica)
	e.count(len(topics))
	for _, asks := range topics {
		e.string(asks[0].Topic)
		e.count(len(asks))
		for _, ask := range asks {
			e.int32(ask.Index)
			e.int32(ask.Leader.Epoch)
			e.int32(ask.Epoch)
		}
	}
	return e.data
}

func decodeEpochs(frame []byte) (map[Partition]epochEnd, error) {
	d := newDecoder(frame, false)
	d.int32() // throttle time
	ends := map[Partition]epochEnd{}
	d.structs(func() {
		topic := d.string()
		d.structs(func() {
			code, index := d.int16(), d.int32()
			ends[Partition{topic, index}] = epochEnd{code: code, epoch: d.int32(), offset: d.int64()}
		})
	})
	return ends, d.err
}
