package nats

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/store"
)

// A shard is the part of a stream's messages that one durable's reader hands to the engine.
type shard struct {
	index, count int
	orderBy      consumer.Selector
	// settled is the sequence through which other durables have dealt with every message, by
	// the server's time settledAt. A stream that is made again later uses those sequences again.
	settled   int64
	settledAt time.Time
	// sample is the latest message that was this shard's, until it is saved in the note.
	sample atomic.Pointer[laneSample]
	note   notes.Note
}

// A laneSample says which lane a message was in. Under two ways of choosing lanes, each shard
// could take a message for another's, so an instance first checks that it chooses alike.
type laneSample struct {
	// Created is when the durable was.
	Created  time.Time `json:"created"`
	Sequence int64     `json:"sequence"`
	Lane     uint64    `json:"lane"`
}

func newShard(sub consumer.Subscription, d durable, index, count int) *shard {
	note := notes.Note{Store: sub.Store, Consumer: sub.Name, Kind: "lane", Key: d.path(), Keep: store.Forever}
	return &shard{index: index, count: count, orderBy: sub.OrderBy, settled: int64(d.after), note: note}
}

// laneOf hashes m's ordering key. Every release must give the same number.
func (s *shard) laneOf(m *consumer.Message) uint64 {
	key, err := s.orderBy.Select(m)
	if err != nil {
		key = m.Topic // as in the engine
	}
	sum := sha256.Sum256([]byte(key))
	return binary.BigEndian.Uint64(sum[:])
}

func (s *shard) takes(m *consumer.Message) bool {
	if m.Position.Offset <= s.settled && !m.Position.Time.After(s.settledAt) {
		return false
	}
	if s.count == 1 {
		return true
	}
	lane := s.laneOf(m)
	if lane%uint64(s.count) != uint64(s.index) {
		return false
	}
	s.sample.Store(&laneSample{Sequence: m.Position.Offset, Lane: lane})
	return true
}

func (s *shard) saveSample(ctx context.Context, created time.Time) {
	sample := s.sample.Swap(nil)
	if sample == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	sample.Created = created
	encoded, _ := json.Marshal(sample)                             // it holds only numbers and the server's time
	_ = s.note.Update(ctx, func([]byte) []byte { return encoded }) // The store reports its own outage, and the last sample serves.
}

// checkSameLanes fails if the sample is still in the stream, and would be in another lane now.
func (s *shard) checkSameLanes(ctx context.Context, b binding) error {
	var sample laneSample
	encoded, err := s.note.Read(ctx)
	if err != nil || json.Unmarshal(encoded, &sample) != nil || !sample.Created.Equal(b.info.Created) {
		return err
	}
	stream, err := b.js.Stream(ctx, b.stream.Name)
	if err != nil {
		return err
	}
	stored, err := stream.GetMsg(ctx, uint64(sample.Sequence))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read message %d, which needs $JS.API.{STREAM.MSG.GET,DIRECT.GET}.%s: %w", sample.Sequence, b.stream.Name, err)
	}
	msg := &nats.Msg{Subject: stored.Subject, Header: stored.Header, Data: stored.Data}
	m := newMessage(msg, b.stream.Name, delivery{sequence: sample.Sequence, storedAt: stored.Time.UnixNano()})
	if s.laneOf(&m) != sample.Lane {
		return fmt.Errorf("OrderBy puts message %d in another lane than it had in %v, and shards that disagree would drop messages: "+
			"change Config.Shards together with OrderBy, to a number that has no durables yet", sample.Sequence, b.durable)
	}
	return nil
}
