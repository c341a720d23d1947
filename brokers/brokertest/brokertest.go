// Package brokertest is the contract that every [consumer.Source] passes. Call
// [Run] from a test, against a real broker. examples/queuesource shows how.
package brokertest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

// A Harness is one new, empty queue, or topic with a single partition.
type Harness interface {
	// Topic is what [consumer.Message.Topic] holds for its messages.
	Topic() string
	// Source returns a source of the topic, as another instance would have.
	Source(t *testing.T) Source
	// Publish stores the Body and Headers of each message, in order, and returns
	// once the broker has confirmed them.
	Publish(t *testing.T, messages ...consumer.Message)
	// MaxBodySize is the largest body that the broker takes with no headers.
	MaxBodySize() int
}

// A Dropper is a [Harness] whose broker can drop messages, as a limit on age or size does.
type Dropper interface {
	// Drop removes all the messages that are stored.
	Drop(t *testing.T)
}

// A Limit is something that a broker doesn't offer, and the contract then doesn't ask.
// Having no offsets is no limit: such a Source sets [consumer.Position.ID].
type Limit int

const (
	// Unordered is a broker that delivers, and lists dead letters, in any order.
	Unordered Limit = iota + 1
	// OneConsumer is a queue whose messages go to one consumer, whatever its name.
	OneConsumer
	// HeaderMap is a broker on which a header's name can't repeat.
	HeaderMap
)

// A Source is a [consumer.Source] with dead letters.
type Source interface {
	consumer.Source
	DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error)
}

// Run checks the contract in parallel subtests, each on a harness of its own.
func Run(t *testing.T, newHarness func(t *testing.T) Harness, limits ...Limit) {
	t.Helper()
	groups := []map[string]func(*suite){deliveryContract, handoverContract, reportContract, letterContract, engineContract}
	if !slices.Contains(limits, OneConsumer) {
		groups = append(groups, fanOutContract)
	}
	if _, drops := newHarness(t).(Dropper); drops {
		groups = append(groups, dropContract)
	}
	for _, group := range groups {
		for name, check := range group {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				keys := memory.New(memory.Options{Store: store.Options{Logger: slog.New(slog.DiscardHandler)}})
				t.Cleanup(func() { require.NoError(t, keys.Close()) })
				check(&suite{T: t, broker: newHarness(t), limits: limits, store: keys, name: "c" + rand.Text()})
			})
		}
	}
}

const (
	// patience is the longest wait for something that has to happen.
	patience = time.Minute
	// lull is how long something that must not happen is given the chance.
	lull = 300 * time.Millisecond
)

// A suite is the state of one subtest.
type suite struct {
	*testing.T
	broker Harness
	limits []Limit
	store  *store.Store
	// dropped is set by a test that drops messages. In any other, Lost is a false alarm.
	dropped bool
	// name is the consumer's.
	name string
}

func (s *suite) has(limit Limit) bool { return slices.Contains(s.limits, limit) }

// requireSame wants the same bodies, and the same order if the broker keeps one.
func (s *suite) requireSame(want, got []string) {
	s.Helper()
	if s.has(Unordered) {
		want, got = slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))
	}
	require.Truef(s, slices.Equal(want, got), "want %.20q\n got %.20q", want, got)
}

// publish stores messages with these bodies.
func (s *suite) publish(bodies ...string) {
	s.Helper()
	messages := make([]consumer.Message, len(bodies))
	for i, body := range bodies {
		messages[i].Body = []byte(body)
	}
	s.broker.Publish(s.T, messages...)
}

func numbers(n int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = strconv.Itoa(i)
	}
	return texts
}

func receive[T any](s *suite, from <-chan T) T {
	s.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		require.FailNow(s, "waited in vain")
		panic("unreachable")
	}
}

// eventually polls on the test's own goroutine, so that check may use require.
func (s *suite) eventually(what string, check func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !check(); time.Sleep(20 * time.Millisecond) {
		require.True(s, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

// background starts run, and returns a function that stops it and wants nil from it.
func (s *suite) background(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx) }()
	stopped := false
	stop = func() {
		s.Helper()
		if !stopped {
			stopped = true
			cancel()
			require.NoError(s, receive(s, ended))
		}
	}
	s.Cleanup(stop)
	return stop
}

func (s *suite) deadLetters() consumer.DeadLetters {
	s.Helper()
	letters, err := s.broker.Source(s.T).DeadLetters(s.Context(), s.name)
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, letters.Close()) })
	return letters
}

func (s *suite) list(from consumer.DeadLetters) []*consumer.Letter {
	s.Helper()
	var letters []*consumer.Letter
	for l, err := range from.List(s.Context()) {
		require.NoError(s, err)
		letters = append(letters, l)
	}
	return letters
}
