package wire

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"

	"github.com/semel-go/semel/brokers/kafka/internal/batch"
)

// Unknown is an offset or an epoch that the broker said nothing about.
const Unknown = -1

// A Position is a reader's place in a log.
type Position struct {
	Offset int64
	// Epoch is that of the leader that wrote the newest batch read, or [Unknown].
	Epoch int32
}

// An Ask names where to read a partition from.
type Ask struct {
	Partition
	Position
	Leader Leader
	// Checked says that this leader has answered an earlier ask without error, and
	// so has the log that Position is in.
	Checked bool
}

// An Answer is what one partition had for an [Ask].
type Answer struct {
	// Chunk may be empty, if there was nothing or its turn didn't come. For a
	// position that the log doesn't have, it is empty and leads to where the log was
	// cut, or else to its start: going to its end instead could lose records.
	Chunk batch.Chunk
	// End is the offset up to which committed records can be read, or [Unknown].
	End int64
	Err error
}

func (a Ask) leadingTo(next Position) batch.Chunk {
	return batch.Chunk{From: a.Offset, Next: next.Offset, Epoch: next.Epoch}
}

// Fetch reads up to limit bytes of committed records for each ask, all led by the
// broker at addr, which waits up to wait for any to arrive. The first partition
// that has records gets one batch however large, so callers take turns at the front.
func (c *Client) Fetch(ctx context.Context, addr string, asks []Ask, limit int, wait time.Duration) []Answer {
	var fetched map[Partition]fetchedPartition
	cuts, err := c.findCuts(ctx, addr, asks)
	if err == nil {
		fetched, err = c.fetch(ctx, addr, asks, limit, wait)
	}
	answers := make([]Answer, len(asks))
	witnesses := c.newSurvey(ctx, asks)
	for i, ask := range asks {
		p, answered := fetched[ask.Partition]
		switch cut, isCut := cuts[ask.Partition]; {
		case err != nil || cut.err != nil:
			answers[i].Err = errors.Join(err, cut.err)
		case isCut:
			answers[i] = c.move(ctx, ask, &cut, witnesses)
		case kafka.Error(p.code) == kafka.OffsetOutOfRange:
			answers[i] = c.move(ctx, ask, nil, witnesses)
		case answered:
			answers[i] = p.answer(ask, i == 0)
		default: // a broker that enforces a quota answers for no partition
			answers[i] = Answer{Chunk: ask.leadingTo(ask.Position), End: Unknown}
		}
		if disputesLayout(kafka.Error(p.code)) || errors.Is(answers[i].Err, kafka.FencedLeaderEpoch) {
			c.prefer(addr)
		}
	}
	return answers
}

// disputesLayout reports whether a broker that answers so knows of an election, or a new
// topic, that the last layout didn't. That layout may have come from a stale broker.
func disputesLayout(code kafka.Error) bool {
	return code == kafka.NotLeaderForPartition || code == kafka.UnknownTopicID || code == kafka.InconsistentTopicID
}

// move answers an ask whose offset is out of range, or is in a log that was cut.
func (c *Client) move(ctx context.Context, ask Ask, cut *cut, witnesses survey) Answer {
	start, end, err := c.Bounds(ctx, ask.Leader, ask.Partition)
	if err == nil {
		err = c.confirm(ask, witnesses)
	}
	next := Position{start, Unknown}
	switch {
	case err != nil:
	case cut == nil && start <= ask.Offset && ask.Offset <= end:
		err = kafka.OffsetOutOfRange // it was a moment ago, so ask again
	case cut != nil && cut.at > start:
		next = Position{cut.at, ask.Epoch}
	}
	return Answer{Chunk: ask.leadingTo(next), End: end, Err: err}
}

type fetchedPartition struct {
	code                      int16
	highWatermark, lastStable int64
	aborted                   []batch.Aborted
	batches                   []byte
}

func (p fetchedPartition) answer(ask Ask, first bool) Answer {
	if err := Code(p.code); err != nil {
		return Answer{Err: err}
	}
	chunk, err := batch.Verify(p.batches, p.aborted, ask.Offset, p.highWatermark)
	if chunk.Next == ask.Offset {
		chunk.Epoch = ask.Epoch
		if err == nil && first && len(p.batches) > 0 {
			err = batch.Corrupt(ask.Offset, "it is cut short")
		}
	}
	return Answer{Chunk: chunk, End: p.lastStable, Err: err}
}

// The versions of Fetch that are used. The later one is flexible, and needs Kafka 3.1.
const (
	fetchByName = 10
	fetchByID   = 13
)

func (c *Client) fetch(ctx context.Context, addr string, asks []Ask, limit int, wait time.Duration) (fetched map[Partition]fetchedPartition, err error) {
	topics := byTopic(asks)
	req := request{
		key: protocol.Fetch, versions: []int16{fetchByID, fetchByName},
		encode: func(version int16) []byte { return encodeFetch(topics, limit, wait, version == fetchByID) },
		decode: func(frame []byte, version int16) (err error) {
			fetched, err = decodeFetch(topics, frame, version == fetchByID)
			return err
		},
	}
	if slices.ContainsFunc(asks, func(ask Ask) bool { return !ask.Leader.TopicID.Known() }) {
		req.versions = []int16{fetchByName}
	}
	err = c.do(ctx, addr, wait, req)
	return fetched, err
}

// byTopic keeps the order of the asks as far as it can.
func byTopic(asks []Ask) (topics [][]Ask) {
	places := map[string]int{}
	for _, ask := range asks {
		if _, seen := places[ask.Topic]; !seen {
			places[ask.Topic], topics = len(topics), append(topics, nil)
		}
		topics[places[ask.Topic]] = append(topics[places[ask.Topic]], ask)
	}
	return topics
}

func encodeFetch(topics [][]Ask, limit int, wait time.Duration, byID bool) []byte {
	e := newEncoder(byID)
	e.int32(notAReplica)
	e.int32(Millis(wait))
	e.int32(1) // the fewest bytes to wait for
	e.int32(maxResponseBytes / 2)
	e.int8(int8(kafka.ReadCommitted))
	e.int32(0)  // no session,
	e.int32(-1) // and none wanted
	e.count(len(topics))
	for _, asks := range topics {
		if byID {
			e.id(asks[0].Leader.TopicID)
		} else {
			e.string(asks[0].Topic)
		}
		e.count(len(asks))
		for _, ask := range asks {
			e.int32(ask.Index)
			e.int32(ask.Leader.Epoch)
			e.int64(ask.Offset)
			if byID {
				e.int32(Unknown) // the position's epoch, which findCuts checks on older brokers too
			}
			e.int64(Unknown) // a replica's first offset
			e.int32(int32(limit))
			e.endStruct()
		}
		e.endStruct()
	}
	e.count(0) // topics to drop from a session
	if byID {
		e.string("") // rack
	}
	e.endStruct()
	return e.data
}

// decodeFetch leaves the batches in frame.
func decodeFetch(topics [][]Ask, frame []byte, byID bool) (map[Partition]fetchedPartition, error) {
	names := map[TopicID]string{}
	for _, asks := range topics {
		names[asks[0].Leader.TopicID] = asks[0].Topic
	}
	d := newDecoder(frame, byID)
	d.int32() // throttle time
	code := d.int16()
	d.int32() // session
	fetched := map[Partition]fetchedPartition{}
	d.structs(func() {
		var topic string
		if byID {
			topic = names[d.id()]
		} else {
			topic = d.string()
		}
		d.structs(func() {
			index, p := d.int32(), fetchedPartition{code: d.int16(), highWatermark: d.int64(), lastStable: d.int64()}
			d.int64() // the log's start
			d.structs(func() {
				p.aborted = append(p.aborted, batch.Aborted{ProducerID: d.int64(), FirstOffset: d.int64()})
			})
			if byID {
				d.int32() // a replica to prefer
			}
			p.batches = d.bytes()
			fetched[Partition{topic, index}] = p
		})
	})
	return fetched, errors.Join(d.err, Code(code))
}
