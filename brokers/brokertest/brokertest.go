// Package brokertest is the contract that every [consumer.Source] passes. Call
// [Run] from a test, against a real broker.
package brokertest

import (
	"context"
	"crypto/rand"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
)

// A Harness is one new, empty topic with a single partition.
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

// A Source is a [consumer.Source] with dead letters.
type Source interface {
	consumer.Source
	DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error)
}

// Run checks the contract in parallel subtests, each on a harness of its own.
func Run(t *testing.T, newHarness func(t *testing.T) Harness) {
	t.Helper()
	for _, group := range []map[string]func(*suite){deliveryContract, letterContract, engineContract} {
		for name, check := range group {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				check(&suite{T: t, broker: newHarness(t), name: "c" + rand.Text()})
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
	// name is the consumer's.
	name string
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
