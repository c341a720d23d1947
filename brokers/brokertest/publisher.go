package brokertest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
)

// A Destination is one new, empty topic, with a publisher to its broker.
type Destination struct {
	Publisher outbox.Publisher
	Topic     string
	// Stored returns the Body and Headers of all that the topic holds, read by another client.
	Stored func(t *testing.T) []consumer.Message
	// MissingTopic is one that the broker doesn't have and won't create, or is empty if the
	// publisher can't tell.
	MissingTopic string
	// MaxSize is the topic's limit, from 4 KiB to 64 KiB, of which the publisher hasn't been
	// told. It is zero if the publisher can't tell a refusal from an outage.
	MaxSize int
}

// RunPublisher checks the contract of [outbox.Publisher] in parallel subtests, each with a
// destination of its own.
func RunPublisher(t *testing.T, newDestination func(t *testing.T) Destination) {
	t.Helper()
	for name, check := range publisherContract {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDestination(t)
			opening, opened := context.WithCancel(t.Context())
			connection, err := d.Publisher.Open(opening)
			opened()
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, connection.Close()) })
			check(&publisherSuite{T: t, Destination: d, connection: connection})
		})
	}
}

type publisherSuite struct {
	*testing.T
	Destination
	connection outbox.Connection
}

var publisherContract = map[string]func(*publisherSuite){
	"an event is stored as it was given": func(s *publisherSuite) {
		event := s.event("key-1", "\x00\xff{}")
		event.Headers = append(event.Headers, consumer.HeaderField{Name: "traceparent", Value: "00-é-01"})
		require.NoError(s, s.publish(event)[0])
		stored := s.Stored(s.T)
		require.Len(s, stored, 1)
		assert.Equal(s, event.Body, stored[0].Body)
		assert.Subset(s, stored[0].Headers, event.Headers)
	},
	"a header arrives unchanged, or Check refuses it": func(s *publisherSuite) {
		carried := map[string]consumer.Headers{}
		for i, headers := range []consumer.Headers{
			{{Name: "a", Value: "1\r\nb: 2"}}, {{Name: "a", Value: " 1\t"}}, {{Name: "a", Value: "\x00\xff"}}, {{Name: "a"}},
			{{Name: "a b", Value: "1"}}, {{Name: "a:b", Value: "1"}}, {{Name: "é", Value: "1"}}, {{Name: "a/b", Value: "1"}},
			{{Name: "a", Value: "1"}, {Name: "a", Value: "2"}}, {{Name: "a-B_c.d", Value: "1: 2"}},
		} {
			event := s.event(strconv.Itoa(i), "body")
			if event.Headers = append(event.Headers, headers...); s.Publisher.Check(&event) == nil {
				require.NoError(s, s.publish(event)[0], "%q", headers[0].Name)
				carried[event.Key] = headers
			}
		}
		stored := s.Stored(s.T)
		require.Len(s, stored, len(carried))
		require.NotEmpty(s, stored)
		for _, m := range stored {
			assert.Subset(s, m.Headers, carried[m.Headers.Get(outbox.KeyHeader)])
		}
	},
	"concurrent calls store each event that they acknowledge": func(s *publisherSuite) {
		var calls sync.WaitGroup
		var want []string
		for call := range 4 {
			var events []outbox.Event
			for i := range 100 {
				want = append(want, fmt.Sprint(call, "-", i))
				events = append(events, s.event(want[len(want)-1], "body"))
			}
			calls.Go(func() { assert.NoError(s, errors.Join(s.publish(events...)...)) })
		}
		calls.Wait()
		assert.Equal(s, setOf(want), s.storedKeys())
	},
	"an event that is sent again is acknowledged again": func(s *publisherSuite) {
		for range 2 {
			require.NoError(s, s.publish(s.event("key-1", "body"))[0])
		}
		assert.Equal(s, setOf([]string{"key-1"}), s.storedKeys())
	},
	"an event that is too large is refused, and its neighbours are not": func(s *publisherSuite) {
		if s.MaxSize == 0 {
			return
		}
		// Each of the others fits, and together they don't. Their bodies don't compress.
		var events []outbox.Event
		var want []string
		for i := range 12 {
			events = append(events, s.event(strconv.Itoa(i), noise(s.MaxSize/3)))
			want = append(want, events[i].Key)
		}
		events[0].Body, events[7].Body = []byte(noise(2*s.MaxSize)), []byte(noise(2*s.MaxSize))
		for i, err := range s.publish(events...) {
			if i == 0 || i == 7 {
				assert.True(s, retry.IsPermanent(err), "%v", err)
			} else {
				assert.NoError(s, err)
			}
		}
		assert.Equal(s, setOf(append(want[1:7:7], want[8:]...)), s.storedKeys())
	},
	"a missing topic is named as such, and fails no other": func(s *publisherSuite) {
		if s.MissingTopic == "" {
			return
		}
		lost := s.event("key-1", "body")
		lost.Topic = s.MissingTopic
		errs := s.publish(lost, s.event("key-2", "body"))
		assert.ErrorIs(s, errs[0], outbox.ErrNoTopic)
		assert.False(s, retry.IsPermanent(errs[0]))
		assert.NoError(s, errs[1])
	},
	"a call whose context has ended refuses nothing": func(s *publisherSuite) {
		ctx, cancel := context.WithCancel(s.Context())
		cancel()
		assert.False(s, retry.IsPermanent(s.publishOnce(ctx, s.event("key-1", "body"))[0]))
		assert.NoError(s, s.publish(s.event("key-2", "body"))[0])
	},
}

// event has a record key of its own.
func (s *publisherSuite) event(key, body string) outbox.Event {
	return outbox.Event{
		Topic: s.Topic, RecordKey: "of " + key, Key: key, Body: []byte(body), Headers: consumer.Headers{{Name: outbox.KeyHeader, Value: key}},
	}
}

// publish sends events again, as the relay would, until each is acknowledged or refused.
func (s *publisherSuite) publish(events ...outbox.Event) []error {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	errs := s.publishOnce(ctx, events...)
	for i := range errs {
		missing := func() bool { return events[i].Topic == s.MissingTopic && errors.Is(errs[i], outbox.ErrNoTopic) }
		for errs[i] != nil && !retry.IsPermanent(errs[i]) && !missing() && ctx.Err() == nil {
			time.Sleep(20 * time.Millisecond)
			errs[i] = s.publishOnce(ctx, events[i])[0]
		}
	}
	return errs
}

func (s *publisherSuite) publishOnce(ctx context.Context, events ...outbox.Event) []error {
	var mu sync.Mutex
	errs, reported, returned := make([]error, len(events)), make([]bool, len(events)), false
	rest := s.connection.Publish(ctx, events, func(i int, err error) {
		mu.Lock()
		defer mu.Unlock()
		if assert.False(s, reported[i] || returned, "an event is reported once, before Publish returns") {
			errs[i], reported[i] = err, true
		}
	})
	mu.Lock()
	defer mu.Unlock()
	returned = true
	for i := range events {
		if !reported[i] {
			errs[i] = rest
			assert.Error(s, rest, "Publish returned nil with no report on an event")
		}
	}
	return errs
}

func (s *publisherSuite) storedKeys() map[string]bool {
	var keys []string
	for _, m := range s.Stored(s.T) {
		keys = append(keys, m.Headers.Get(outbox.KeyHeader))
	}
	return setOf(keys)
}

func setOf(texts []string) map[string]bool {
	set := map[string]bool{}
	for _, text := range texts {
		set[text] = true
	}
	return set
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data) // It never fails.
	return string(data)
}
