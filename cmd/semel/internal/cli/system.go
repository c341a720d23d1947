package cli

import (
	"context"
	"errors"
	"iter"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/ops"
)

// system returns the operations on a store, which may be nil, and on the broker if one was given.
func (a *app) system(backend *open.Backend) *ops.System {
	system := &ops.System{Retry: a.retry}
	if backend != nil {
		system.Store = backend.Store
	}
	if a.brokerURL != "" {
		system.Broker = patientBroker{a}
	}
	return system
}

// withEither is for a verb that makes do with the store, the broker or both. It gives use no store if there is none.
func (a *app) withEither(ctx context.Context, use func(*open.Backend) error) error {
	switch {
	case a.storeURL == "" && a.brokerURL == "":
		return errNoServer
	case a.readsStore():
		return a.withStore(ctx, existing, use)
	case a.name == "":
		return errNoName
	}
	return use(nil)
}

// A patientBroker connects when it is needed, and rides out outages.
type patientBroker struct{ *app }

func (b patientBroker) DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error) {
	source, err := b.openBroker(ctx, nil)
	if err != nil {
		return nil, err
	}
	var letters consumer.DeadLetters
	if err := b.connect(ctx, func() (err error) {
		letters, err = source.DeadLetters(ctx, name)
		return err
	}); err != nil {
		return nil, errors.Join(err, source.Close())
	}
	return &commandLetters{retryingLetters{letters, b.app}, source, map[string]bool{}}, nil
}

func (b patientBroker) MessageAt(ctx context.Context, position consumer.Position) (m *consumer.Message, err error) {
	err = b.withBroker(ctx, nil, func(source *open.Source) error {
		return b.connect(ctx, func() (err error) {
			m, err = source.MessageAt(ctx, position)
			return err
		})
	})
	return m, err
}

// commandLetters tells of a listing's progress and of what it can't read, and closes its broker.
type commandLetters struct {
	retryingLetters
	source *open.Source
	noted  map[string]bool
}

func (c *commandLetters) List(ctx context.Context) iter.Seq2[*consumer.Letter, error] {
	return func(yield func(*consumer.Letter, error) bool) {
		read, stop := c.app.progress("dead letters read")
		defer stop()
		for l, err := range c.retryingLetters.List(ctx) {
			if read.Add(1); errors.Is(err, letter.ErrUnreadable) && !c.noted[err.Error()] {
				c.noted[err.Error()] = true
				c.app.note("%v", err)
			}
			if !yield(l, err) {
				return
			}
		}
	}
}

func (c *commandLetters) Close() error {
	return errors.Join(c.retryingLetters.Close(), c.source.Close())
}
