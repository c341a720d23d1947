package wire

import (
	"context"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/fetch"

	"github.com/semel-go/semel/brokers/kafka/internal/batch"
)

// An Ask names where to read a partition from.
type Ask struct {
	Partition
	Offset int64
}

// Unknown is the end of a partition that the broker said nothing about.
const Unknown = -1

// An Answer is what one partition had for an [Ask].
type Answer struct {
	// Chunk may be empty, if there was nothing or its turn didn't come. For an
	// offset that the log doesn't have, it is empty and leads to the log's start:
	// going to its end instead could lose records.
	Chunk batch.Chunk
	// End is the offset up to which committed records can be read, or [Unknown].
	End int64
	Err error
}

// fetchResponse is fetch.Response with the batches left as bytes.
type fetchResponse struct {
	ThrottleTimeMs int32 `kafka:"min=v10,max=v10"`
	ErrorCode      int16 `kafka:"min=v10,max=v10"`
	SessionID      int32 `kafka:"min=v10,max=v10"`
	Topics         []struct {
		Topic      string           `kafka:"min=v10,max=v10"`
		Partitions []fetchPartition `kafka:"min=v10,max=v10"`
	} `kafka:"min=v10,max=v10"`
}

type fetchPartition struct {
	Index            int32                       `kafka:"min=v10,max=v10"`
	ErrorCode        int16                       `kafka:"min=v10,max=v10"`
	HighWatermark    int64                       `kafka:"min=v10,max=v10"`
	LastStableOffset int64                       `kafka:"min=v10,max=v10"`
	LogStartOffset   int64                       `kafka:"min=v10,max=v10"`
	Aborted          []fetch.ResponseTransaction `kafka:"min=v10,max=v10"`
	Batches          []byte                      `kafka:"min=v10,max=v10"`
}

// Fetch reads up to limit bytes of committed records for each ask, all led by the
// broker at addr, which waits up to wait for any to arrive. The first partition
// that has records gets one batch however large, so callers take turns at the front.
func (c *Client) Fetch(ctx context.Context, addr string, asks []Ask, limit int, wait time.Duration) []Answer {
	req := &fetch.Request{
		ReplicaID: -1, SessionEpoch: -1, IsolationLevel: int8(kafka.ReadCommitted),
		MaxWaitTime: Millis(wait), MinBytes: 1, MaxBytes: maxResponseBytes / 2,
	}
	topics := map[string]int{}
	places := make(map[Partition]int, len(asks))
	for i, ask := range asks {
		places[ask.Partition] = i
		t, seen := topics[ask.Topic]
		if !seen {
			t, topics[ask.Topic] = len(req.Topics), len(req.Topics)
			req.Topics = append(req.Topics, fetch.RequestTopic{Topic: ask.Topic})
		}
		req.Topics[t].Partitions = append(req.Topics[t].Partitions, fetch.RequestPartition{
			Partition: ask.Index, FetchOffset: ask.Offset, PartitionMaxBytes: int32(limit),
			CurrentLeaderEpoch: -1, LogStartOffset: -1,
		})
	}
	var res fetchResponse
	err := c.Call(ctx, addr, wait, req, &res)
	if err == nil {
		err = Code(res.ErrorCode)
	}
	answers := make([]Answer, len(asks))
	for i, ask := range asks {
		// A broker that enforces a quota answers for no partition.
		answers[i] = Answer{Chunk: batch.Chunk{From: ask.Offset, Next: ask.Offset}, End: Unknown, Err: err}
	}
	if err != nil {
		return answers
	}
	for _, t := range res.Topics {
		for _, p := range t.Partitions {
			switch i, asked := places[Partition{t.Topic, p.Index}]; {
			case asked && kafka.Error(p.ErrorCode) == kafka.OffsetOutOfRange:
				answers[i] = c.startOver(ctx, addr, asks[i])
			case asked:
				answers[i] = p.answer(asks[i].Offset, i == 0)
			}
		}
	}
	return answers
}

func (c *Client) startOver(ctx context.Context, addr string, ask Ask) Answer {
	start, end, err := c.Bounds(ctx, addr, ask.Partition)
	if err == nil && start <= ask.Offset && ask.Offset <= end {
		err = kafka.OffsetOutOfRange // it was a moment ago, so ask again
	}
	return Answer{Chunk: batch.Chunk{From: ask.Offset, Next: start}, End: end, Err: err}
}

func (p *fetchPartition) answer(from int64, first bool) Answer {
	if err := Code(p.ErrorCode); err != nil {
		return Answer{Err: err}
	}
	aborted := make([]batch.Aborted, len(p.Aborted))
	for i, t := range p.Aborted {
		aborted[i] = batch.Aborted(t)
	}
	chunk, err := batch.Verify(p.Batches, aborted, from, p.HighWatermark)
	if err == nil && first && len(p.Batches) > 0 && chunk.Next == from {
		err = batch.Corrupt(from, "it is cut short")
	}
	return Answer{Chunk: chunk, End: p.LastStableOffset, Err: err}
}
