package storetest

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/semel-go/semel/store"
)

var errLink = errors.New("storetest: the link to the store failed")

// A fault stands between a Store and one swap, which it makes by calling send.
type fault func(send func() ([]store.Swapped, error)) ([]store.Swapped, error)

// A link is one Store's way to a shared driver, on which swaps can go wrong.
type link struct {
	store.Driver
	fault atomic.Pointer[fault]
}

type localLink struct{ *link }

func (l localLink) SwapOne(w store.Write) store.Swapped {
	outcomes, err := l.Swap(context.Background(), []store.Write{w})
	if err != nil {
		return store.Swapped{Err: err}
	}
	return outcomes[0]
}

func (l *link) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	send := func() ([]store.Swapped, error) { return l.Driver.Swap(ctx, writes) }
	if f := l.fault.Load(); f != nil {
		return (*f)(send)
	}
	return send()
}

// Close leaves the driver to its other users.
func (*link) Close() error { return nil }

func (l *link) set(f fault) { l.fault.Store(&f) }

// once applies f to the next swap alone.
func (l *link) once(f fault) {
	l.set(func(send func() ([]store.Swapped, error)) ([]store.Swapped, error) {
		l.restore()
		return f(send)
	})
}

func (l *link) restore() { l.fault.Store(nil) }

// cutAfterWrite lets swaps through until one has landed, and none after it.
func (l *link) cutAfterWrite() {
	l.set(func(send func() ([]store.Swapped, error)) ([]store.Swapped, error) {
		outcomes, err := send()
		if err == nil && outcomes[0].Written {
			l.set(loseRequest)
		}
		return outcomes, err
	})
}

func loseRequest(func() ([]store.Swapped, error)) ([]store.Swapped, error) { return nil, errLink }

func loseReply(send func() ([]store.Swapped, error)) ([]store.Swapped, error) {
	_, err := send()
	return nil, errors.Join(errLink, err)
}

// resend is a client library that sends again by itself when a reply is lost.
func resend(send func() ([]store.Swapped, error)) ([]store.Swapped, error) {
	if _, err := send(); err != nil {
		return nil, err
	}
	return send()
}
