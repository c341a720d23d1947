// Package nats connects a consumer to NATS JetStream, through a durable pull
// consumer, and keeps its dead letters in a stream of their own.
package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

// Config says what a [Source] reads. It needs Subjects, Stream or both.
type Config struct {
	// Subjects are the subjects to read, all in one stream. They may have
	// wildcards. Without any, the whole of Stream is read.
	Subjects []string
	// Stream names the stream. By default it is the one that holds Subjects.
	Stream string
	// Domain is the JetStream domain, where that is not the server's own.
	Domain string
	// DeadLetterPrefix starts the subjects of a dead-letter stream when that is
	// created. The default is "_SEMEL".
	DeadLetterPrefix string
	// Shards divides the lanes of [consumer.Config.OrderBy] among that many durables,
	// which the instances share out evenly. Without it, one instance reads while the
	// others stand by. Every shard is sent every message, so choose a small number,
	// at most 64. It may change from one deploy to the next.
	//
	// OrderBy must depend on the message's topic, headers and body alone. Change the
	// number of shards whenever OrderBy changes.
	Shards int
}

// A Source reads a JetStream stream for [consumer.Run].
type Source struct {
	conn   *nats.Conn
	config Config
}

// NewSource returns a Source on conn, which stays the caller's to close. It does
// no I/O. Connect with nats.MaxReconnects(-1): by default a connection closes for
// good after two minutes without a server, and that ends the consumer.
func NewSource(conn *nats.Conn, config Config) *Source {
	subjects := make([]string, len(config.Subjects))
	for i, subject := range config.Subjects {
		subjects[i] = strings.TrimSpace(subject)
	}
	slices.Sort(subjects)
	config.Subjects = slices.Compact(subjects)
	config.DeadLetterPrefix = cmp.Or(config.DeadLetterPrefix, "_SEMEL")
	return &Source{conn: conn, config: config}
}

// Open binds to the durable consumer of the subscription's name, or creates it
// at the start of the stream. It refuses one that could drop messages.
//
// With an OrderBy, each durable has one owner at a time, which keeps that order across
// instances and crashes. An instance that owns none stands by.
func (s *Source) Open(ctx context.Context, sub consumer.Subscription) (consumer.Feed, error) {
	f, err := s.open(ctx, sub)
	if err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	return f, nil
}

func (s *Source) open(ctx context.Context, sub consumer.Subscription) (*feed, error) {
	js, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := findStream(ctx, js, s.config)
	if err != nil {
		return nil, err
	}
	// An unsafe consumer is refused before anything is created.
	shards, err := s.planShards(ctx, js, stream, sub)
	if err != nil {
		return nil, err
	}
	for _, d := range shards.durables() {
		if _, err := d.check(ctx); err != nil {
			return nil, err
		}
	}

	f := &feed{js: js, sub: sub, stream: stream}
	if sub.DeadLetters {
		f.letters = s.letterStream(js, sub.Name, stream.Replicas)
		if err := f.letters.create(ctx); err != nil {
			return nil, err
		}
		replays, err := f.letters.replayDurable(letter.Token(stream.Name)).bind(ctx, sub)
		if err != nil {
			return nil, err
		}
		f.replays = f.replayInput(replays)
	}
	f.sources, err = shards.bind(ctx)
	return f, err
}

// Check runs the checks of [Source.Open], and creates nothing. It also fails while
// the durable is paused, and names the owners if sub has a Store. When Config names
// no subject and no stream, it checks the server and the dead letters alone.
func (s *Source) Check(ctx context.Context, sub consumer.Subscription) []store.Finding {
	js, err := s.connect(ctx)
	findings := []store.Finding{{Check: "jetstream", Err: err}}
	if err != nil {
		return findings
	}
	var stream jetstream.StreamConfig
	if len(s.config.Subjects) > 0 || s.config.Stream != "" {
		stream, err = findStream(ctx, js, s.config)
		findings = append(findings, store.Finding{Check: "stream", Err: err})
		if err == nil {
			findings = append(findings, s.checkDurables(ctx, js, stream, sub)...)
		}
	}
	if sub.DeadLetters {
		findings = append(findings, store.Finding{Check: "dead letters", Err: s.letterStream(js, sub.Name, stream.Replicas).check(ctx, stream.Name)})
	}
	return findings
}

func (s *Source) checkDurables(ctx context.Context, js jetstream.JetStream, stream jetstream.StreamConfig, sub consumer.Subscription) []store.Finding {
	shards, err := s.planShards(ctx, js, stream, sub)
	if err != nil {
		return []store.Finding{{Check: "consumer", Err: err}}
	}
	for _, d := range shards.durables() {
		err = errors.Join(err, d.checkRunning(ctx))
	}
	return append([]store.Finding{{Check: "consumer", Err: err}}, shards.owners(ctx)...)
}

// connect returns the JetStream API once it has answered.
func (s *Source) connect(ctx context.Context) (js jetstream.JetStream, err error) {
	switch {
	case s.conn == nil:
		return nil, errors.New("the connection is nil: pass one from nats.Connect")
	case s.conn.IsClosed():
		return nil, errClosed
	case s.config.Domain != "":
		js, err = jetstream.NewWithDomain(s.conn, s.config.Domain, jetstream.WithPublishAsyncTimeout(requestTimeout))
	default:
		js, err = jetstream.New(s.conn, jetstream.WithPublishAsyncTimeout(requestTimeout))
	}
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	switch _, err := js.AccountInfo(ctx); {
	case err == nil:
		return js, nil
	case !s.conn.IsConnected():
		return nil, fmt.Errorf("the server can't be reached: check its address and that it runs: %w", err)
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return nil, fmt.Errorf("start the server with -js, enable JetStream for the account, and check Config.Domain: %w", err)
	default:
		return nil, fmt.Errorf("JetStream doesn't answer: check the cluster's health, and that the user may publish to $JS.API.>: %w", err)
	}
}

// requestTimeout bounds each request to the server, whatever the caller's
// deadline, since one that is sent during an outage may never be answered.
const requestTimeout = 5 * time.Second

var errClosed = fmt.Errorf("%w: keep it open while the consumer runs, and connect with nats.MaxReconnects(-1)", nats.ErrConnectionClosed)

// apiSubject returns the subject of a JetStream call that this package makes itself.
func apiSubject(js jetstream.JetStream, call string) string {
	if domain := js.Options().Domain; domain != "" {
		return "$JS." + domain + ".API." + call
	}
	return jetstream.DefaultAPIPrefix + call
}
