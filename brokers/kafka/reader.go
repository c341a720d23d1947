package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

// A ReaderSource reads through a kafka-go Reader, for one call of [consumer.Run].
type ReaderSource struct {
	reader *kafkago.Reader
	// source reaches the Reader's cluster, for all but fetching and committing.
	source *Source
	opened atomic.Bool
}

var _ consumer.Source = (*ReaderSource)(nil)

// NewReaderSource pulls through reader, with its dialer, group and statistics. Nothing else may
// fetch from the Reader or commit to it, before or after. The consumer closes it when it
// stops, since a Reader that is used again goes on after the messages that were unfinished.
//
// A Reader doesn't tell of rebalances, so instances must share a store. It delivers the
// records of aborted transactions, and one stuck partition can hold up its others.
// [NewSource] has none of these limits.
func NewReaderSource(reader *kafkago.Reader) *ReaderSource {
	if reader == nil {
		return &ReaderSource{source: &Source{err: errors.New("kafka: the Reader is nil")}}
	}
	config := reader.Config()
	dialer := config.Dialer
	source := NewSource(Config{
		Brokers: config.Brokers, Topics: append([]string{config.Topic}, config.GroupTopics...),
		TLS: dialer.TLS, SASL: dialer.SASLMechanism, ClientID: dialer.ClientID, Dial: dialAs(dialer),
	})
	var flaw string
	switch {
	case config.GroupID == "":
		flaw = "has no GroupID, so it can't commit; give it one"
	case config.IsolationLevel == kafkago.ReadCommitted:
		flaw = "asks for ReadCommitted, but kafka-go delivers aborted records all the same; read uncommitted records"
	case config.StartOffset == kafkago.LastOffset:
		flaw = "starts at LastOffset, which skips the records of any partition that has no commit; use FirstOffset"
	case config.OffsetOutOfRangeError:
		flaw = "has OffsetOutOfRangeError, which gives a partition up after one error; unset it"
	}
	if flaw != "" {
		source.err = fmt.Errorf("kafka: the Reader %s, or use kafka.NewSource", flaw)
	}
	return &ReaderSource{reader: reader, source: source}
}

func dialAs(d *kafkago.Dialer) func(context.Context, string, string) (net.Conn, error) {
	dial := d.DialFunc
	if dial == nil {
		dial = (&net.Dialer{LocalAddr: d.LocalAddr, FallbackDelay: d.FallbackDelay, KeepAlive: d.KeepAlive}).DialContext
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if host, port, _ := net.SplitHostPort(address); d.Resolver != nil {
			found, err := d.Resolver.LookupHost(ctx, host)
			if err != nil {
				return nil, err
			}
			if len(found) > 0 {
				host, _, _ = net.SplitHostPort(found[0]) // a resolver may add a port, which kafka-go ignores too
				address = net.JoinHostPort(cmp.Or(host, found[0]), port)
			}
		}
		return dial(ctx, network, address)
	}
}

// Open implements [consumer.Source], as [Source.Open] does.
func (s *ReaderSource) Open(ctx context.Context, sub consumer.Subscription) (consumer.Feed, error) {
	// The Reader can't subscribe to the replay topic, so a group of that topic's name reads it.
	f, err := s.source.open(ctx, sub, ReplayTopic(sub.Name))
	if err != nil {
		return nil, err
	}
	if s.opened.Swap(true) {
		return nil, errors.Join(errors.New("kafka: a Reader serves one run; make a new one, or use kafka.NewSource"), f.Close())
	}
	f.Source = &Source{config: f.config, options: f.options} // without the Reader's topics
	return &readerFeed{feed: f, reader: s.reader, topics: s.source.topics, partitions: map[partitionID]*readerPartition{}}, nil
}

// Check is [Source.Check].
func (s *ReaderSource) Check(ctx context.Context, sub consumer.Subscription) []store.Finding {
	return s.source.check(ctx, sub, ReplayTopic(sub.Name))
}

// DeadLetters is [Source.DeadLetters].
func (s *ReaderSource) DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error) {
	return s.source.DeadLetters(ctx, name)
}
