// Package ops is what an operator can ask and do. The command and the console are two
// faces of it, so each operation is written once.
package ops

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/store"
)

// A Broker opens a consumer's dead letters.
type Broker interface {
	DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error)
}

// A System is a store, a broker or both.
type System struct {
	Store  *store.Store
	Broker Broker
	// Retry, if set, makes each call to the store, and may repeat it through an outage.
	Retry func(ctx context.Context, call func() error) error
}

// Errors for an operation that needs the part that a [System] lacks.
var (
	ErrNoStore  = errors.New("no store was given")
	ErrNoBroker = errors.New("no broker was given")
)

func (s *System) onStore(ctx context.Context, call func() error) error {
	switch {
	case s.Store == nil:
		return ErrNoStore
	case s.Retry == nil:
		return call()
	}
	return s.Retry(ctx, call)
}

func (s *System) withLetters(ctx context.Context, name string, use func(consumer.DeadLetters) error) error {
	if s.Broker == nil {
		return ErrNoBroker
	}
	letters, err := s.Broker.DeadLetters(ctx, name)
	if err != nil {
		return err
	}
	err = use(letters)
	if closeErr := letters.Close(); closeErr != nil {
		return errors.Join(err, closeErr)
	}
	return err
}

// Command returns a command for a consumer, safe to paste into a shell. It leaves out
// the URLs, which may hold passwords.
func Command(name, verb string, args ...string) string {
	words := []string{"semel", verb, "--name", text.Shell(name)}
	for _, arg := range args {
		words = append(words, text.Shell(arg))
	}
	return strings.Join(words, " ")
}

// ago turns an age by the store's clock into a time by ours.
func ago(age time.Duration) time.Time { return time.Now().Add(-age).UTC().Truncate(time.Millisecond) }
