package main

import (
	"context"
	"errors"
	"log"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/bench/internal/byhand"
)

// A callFunc takes one message through deduplication and the handler.
type callFunc func(ctx context.Context, key string, body []byte) error

// call times a side that has no broker.
func (t *trial) call(ctx context.Context) error {
	do, handler, err := t.openCallee(ctx)
	if err == nil && t.route != viaDo {
		do, err = t.throughWatermill(ctx, handler)
	}
	if err != nil {
		return err
	}
	return t.timed(func() error {
		return spreadCalls(ctx, t.callers, func(ctx context.Context, i int) (more bool, err error) {
			if i >= t.messages {
				return false, nil
			}
			n := int(t.plan.sent[i])
			key := keyOf(n)
			return true, do(ctx, key, t.plan.body(n, key))
		})
	})
}

// spreadCalls hands the numbers from zero to that many goroutines, until they want no more.
func spreadCalls(ctx context.Context, callers int, call func(ctx context.Context, i int) (more bool, err error)) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range callers {
		group.Go(func() error {
			// Like a request's, so that the callers don't meet at one context's lock.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			for ctx.Err() == nil {
				if more, err := call(ctx, int(next.Add(1)-1)); err != nil || !more {
					return err
				}
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

// openCallee returns the side's handler as a function, and as Watermill takes it.
func (t *trial) openCallee(ctx context.Context) (callFunc, message.HandlerFunc, error) {
	if t.who == semel {
		bound, err := t.bind(ctx)
		return bound.do, bound.watermill, err
	}
	if t.store == onMemory && t.route != viaDo {
		repository, err := middleware.NewMapExpiringKeyRepository(time.Minute)
		t.later(func(context.Context) error { return empty(repository) })
		deduplicator := &middleware.Deduplicator{
			KeyFactory: middleware.NewMessageHasherFromMetadataField(byhand.KeyHeader), Repository: repository, Timeout: time.Minute,
		}
		return nil, deduplicator.Middleware(t.watermillHandler(noTx)), err
	}
	guard, err := t.openGuard(ctx)
	return t.guarded(guard), byhand.Middleware(guard)(t.watermillHandler(byhand.TxFrom)), err
}

// empty drops the keys of Watermill's repository, which can't be closed. The garbage
// collector would otherwise mark them in every later run, on either side's time.
func empty(repository middleware.ExpiringKeyRepository) error {
	fields := reflect.ValueOf(repository).Elem()
	mu, tags := fields.FieldByName("mu"), fields.FieldByName("tags")
	if !mu.IsValid() || !tags.IsValid() || mu.Type() != reflect.TypeFor[*sync.Mutex]() {
		return errors.New("the fields of Watermill's repository have changed")
	}
	lock := (*sync.Mutex)(mu.UnsafePointer())
	lock.Lock()
	defer lock.Unlock()
	reflect.NewAt(tags.Type(), tags.Addr().UnsafePointer()).Elem().SetZero()
	return nil
}

func (t *trial) guarded(guard byhand.Guard) callFunc {
	return func(ctx context.Context, key string, body []byte) error {
		return guard(ctx, key, func(ctx context.Context, tx byhand.Tx) error { return t.handler.handle(ctx, tx, key, body) })
	}
}

func noTx(context.Context) byhand.Tx { return nil }

func (t *trial) watermillHandler(txFrom func(context.Context) byhand.Tx) message.HandlerFunc {
	return func(m *message.Message) ([]*message.Message, error) {
		return nil, t.handler.handle(m.Context(), txFrom(m.Context()), m.UUID, m.Payload)
	}
}

func newWatermillMessage(ctx context.Context, key string, body []byte) *message.Message {
	m := message.NewMessage(key, body)
	m.Metadata.Set(byhand.KeyHeader, key)
	m.SetContext(ctx)
	return m
}

func (t *trial) throughWatermill(ctx context.Context, handler message.HandlerFunc) (callFunc, error) {
	if t.route == viaRouter {
		return t.startRouter(ctx, handler)
	}
	// The middleware alone, but with the context that a router gives it.
	var routed context.Context
	probe, err := t.startRouter(ctx, func(m *message.Message) ([]*message.Message, error) {
		routed = m.Context()
		return nil, nil
	})
	if err == nil {
		err = probe(context.WithoutCancel(ctx), "", nil)
	}
	return func(_ context.Context, key string, body []byte) error {
		_, err := handler(newWatermillMessage(routed, key, body))
		return err
	}, err
}

// startRouter returns a function that delivers a message to the handler through a
// Router, and waits for the acknowledgement.
func (t *trial) startRouter(ctx context.Context, handler message.HandlerFunc) (callFunc, error) {
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return nil, err
	}
	deliveries := make(subscriber)
	router.AddConsumerHandler("payments", "payments", deliveries, func(m *message.Message) error {
		_, err := handler(m)
		if err != nil {
			log.Printf("  the handler failed: %v", err)
		}
		return err
	})
	ended := make(chan error, 1)
	go func() { ended <- router.Run(context.WithoutCancel(ctx)) }()
	select {
	case <-router.Running():
	case err := <-ended:
		return nil, errors.Join(errors.New("the router ended at its start"), err)
	}
	t.later(func(context.Context) error {
		close(deliveries) // A router ends with its last subscription.
		return <-ended
	})
	return func(ctx context.Context, key string, body []byte) error {
		m := newWatermillMessage(ctx, key, body)
		deliveries <- m
		select {
		case <-m.Acked():
			return nil
		case <-m.Nacked():
			return errors.New("the router nacked a message")
		}
	}, nil
}

// A subscriber costs as little as one can, and leaves concurrency to those who send on it.
type subscriber chan *message.Message

func (s subscriber) Subscribe(context.Context, string) (<-chan *message.Message, error) {
	return s, nil
}

func (subscriber) Close() error { return nil }
