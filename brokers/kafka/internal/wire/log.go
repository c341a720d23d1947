package wire

import (
	"cmp"
	"context"
	"errors"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/listoffsets"
	"github.com/segmentio/kafka-go/protocol/produce"
)

// Bounds returns p's first offset, and the one after its last.
func (c *Client) Bounds(ctx context.Context, leader Leader, p Partition) (start, end int64, err error) {
	if start, err = c.offset(ctx, leader, p, kafka.FirstOffset); err == nil {
		end, err = c.offset(ctx, leader, p, kafka.LastOffset)
	}
	return start, end, err
}

func (c *Client) offset(ctx context.Context, leader Leader, p Partition, which int64) (int64, error) {
	req := &listoffsets.Request{ReplicaID: notAReplica, Topics: []listoffsets.RequestTopic{{
		Topic:      p.Topic,
		Partitions: []listoffsets.RequestPartition{{Partition: p.Index, CurrentLeaderEpoch: leader.Epoch, Timestamp: which}},
	}}}
	var res listoffsets.Response
	if err := c.Call(ctx, leader.Addr, 0, req, &res); err != nil {
		return 0, err
	}
	if len(res.Topics) != 1 || len(res.Topics[0].Partitions) != 1 {
		return 0, errUnanswered
	}
	answer := res.Topics[0].Partitions[0]
	return answer.Offset, Code(answer.ErrorCode)
}

// A Record is one to be written. A nil Value makes it a tombstone.
type Record struct{ Key, Value []byte }

// BatchOverhead and RecordOverhead bound what a batch adds to its keys and values.
const (
	BatchOverhead  = 128
	RecordOverhead = 32
)

// Size bounds the bytes that r takes in a batch.
func (r Record) Size() int { return RecordOverhead + len(r.Key) + len(r.Value) }

// Append writes records to p, led by the broker at addr, as one batch. It returns
// the first one's offset once every in-sync replica has them.
func (c *Client) Append(ctx context.Context, addr string, p Partition, records []Record) (int64, error) {
	set := make([]protocol.Record, len(records))
	for i, r := range records {
		set[i] = protocol.Record{Key: protocol.NewBytes(r.Key), Value: protocol.NewBytes(r.Value)}
	}
	req := &produce.Request{Acks: int16(kafka.RequireAll), Timeout: Millis(Timeout), Topics: []produce.RequestTopic{{
		Topic: p.Topic,
		Partitions: []produce.RequestPartition{{
			Partition: p.Index,
			RecordSet: protocol.RecordSet{Version: 2, Records: protocol.NewRecordReader(set...)},
		}},
	}}}
	var res produce.Response
	if err := c.Call(ctx, addr, 0, req, &res); err != nil {
		return 0, err
	}
	if len(res.Topics) != 1 || len(res.Topics[0].Partitions) != 1 {
		return 0, errUnanswered
	}
	answer := res.Topics[0].Partitions[0]
	return answer.BaseOffset, Code(answer.ErrorCode)
}

// kafka-go has no messages for DeleteRecords.
type (
	trimRequest struct {
		Topics    []trimTopic `kafka:"min=v1,max=v1"`
		TimeoutMs int32       `kafka:"min=v1,max=v1"`
	}
	trimTopic struct {
		Name       string          `kafka:"min=v1,max=v1"`
		Partitions []trimPartition `kafka:"min=v1,max=v1"`
	}
	trimPartition struct {
		Index  int32 `kafka:"min=v1,max=v1"`
		Offset int64 `kafka:"min=v1,max=v1"`
	}
	trimResponse struct {
		ThrottleTimeMs int32 `kafka:"min=v1,max=v1"`
		Topics         []struct {
			Name       string `kafka:"min=v1,max=v1"`
			Partitions []struct {
				Index        int32 `kafka:"min=v1,max=v1"`
				LowWatermark int64 `kafka:"min=v1,max=v1"`
				ErrorCode    int16 `kafka:"min=v1,max=v1"`
			} `kafka:"min=v1,max=v1"`
		} `kafka:"min=v1,max=v1"`
	}
)

func (*trimRequest) ApiKey() protocol.ApiKey { return protocol.DeleteRecords }

// Trim deletes p's records before a position that was read in the topic with that
// ID. Kafka deletes by name and offset alone, so Trim first makes sure of the log.
// It can't rule out that the topic is replaced between that check and the deletion.
func (c *Client) Trim(ctx context.Context, p Partition, id TopicID, before Position) error {
	leader, err := c.Leader(ctx, p)
	if err != nil {
		return err
	}
	cuts, err := c.findCuts(ctx, leader.Addr, []Ask{{Partition: p, Position: before, Leader: leader}})
	if err != nil {
		return err
	}
	// The broker that named the leader may be stale, but the leader knows its own log.
	var own Layout
	if err := c.do(ctx, leader.Addr, 0, layoutRequest([]string{p.Topic}, &own)); err != nil {
		return err
	}
	if now, _ := own.Leader(p); len(cuts) > 0 || now != leader || leader.TopicID != id {
		return cmp.Or(cuts[p].err, errors.New("the log was cut or replaced"))
	}
	req := &trimRequest{Topics: []trimTopic{{p.Topic, []trimPartition{{p.Index, before.Offset}}}}, TimeoutMs: Millis(Timeout)}
	var res trimResponse
	if err := c.Call(ctx, leader.Addr, 0, req, &res); err != nil {
		return err
	}
	if len(res.Topics) != 1 || len(res.Topics[0].Partitions) != 1 {
		return errUnanswered
	}
	return Code(res.Topics[0].Partitions[0].ErrorCode)
}
