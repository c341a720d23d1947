package natskv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// replyTimeout bounds the wait for a batch's replies. The server sends none
	// for a request that was lost in an election.
	replyTimeout = 5 * time.Second
	// lookEvery is how often a waiting batch checks that its connection still stands.
	lookEvery = 100 * time.Millisecond
)

// A requester sends many requests at once and gathers their replies, on one
// subscription. A reply's subject ends with its batch's number, and the index of
// the first request that shares it.
type requester struct {
	conn         *nats.Conn
	inbox        string
	subscription *nats.Subscription

	mu      sync.Mutex
	last    uint64
	batches map[uint64]*batch
}

type batch struct {
	replies []*nats.Msg
	// sharing is how many requests in a row have one reply subject.
	sharing int
	missing int
	done    chan struct{}
}

func newRequester(conn *nats.Conn) (*requester, error) {
	r := &requester{conn: conn, inbox: conn.NewInbox() + ".", batches: make(map[uint64]*batch)}
	var err error
	if r.subscription, err = conn.Subscribe(r.inbox+"*", r.receive); err != nil {
		return nil, err
	}
	// The batches in flight already bound what can arrive.
	return r, r.subscription.SetPendingLimits(-1, -1)
}

func (r *requester) receive(reply *nats.Msg) {
	numberText, indexText, _ := strings.Cut(strings.TrimPrefix(reply.Subject, r.inbox), "-")
	number, numberErr := strconv.ParseUint(numberText, 36, 64)
	index, indexErr := strconv.ParseUint(indexText, 36, 31)

	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.batches[number]
	if numberErr != nil || indexErr != nil || b == nil || index >= uint64(len(b.replies)) {
		return
	}
	shared := b.replies[index:min(int(index)+b.sharing, len(b.replies))]
	free := slices.Index(shared, nil)
	if free < 0 {
		return
	}
	shared[free] = reply
	if b.missing--; b.missing == 0 {
		close(b.done)
	}
}

// send makes count requests and returns their replies in order, except among each run
// that is sharing a subject. Compose fills in each request, and is given the same
// message every time.
func (r *requester) send(ctx context.Context, count, sharing int, compose func(i int, request *nats.Msg)) ([]*nats.Msg, error) {
	if err := ctx.Err(); err != nil || count == 0 {
		return nil, err
	}
	// The client would buffer the requests, and send them when nobody waits any more.
	if r.conn.IsReconnecting() {
		return nil, nats.ErrDisconnected
	}
	b := &batch{replies: make([]*nats.Msg, count), sharing: sharing, missing: count, done: make(chan struct{})}
	number, reconnects := r.register(b), r.conn.Stats().Reconnects
	defer r.unregister(number)

	var request nats.Msg
	replyPrefix := r.inbox + strconv.FormatUint(number, 36) + "-"
	for i := range count {
		compose(i, &request)
		if i%sharing == 0 {
			request.Reply = replyPrefix + strconv.FormatInt(int64(i), 36)
		}
		if err := r.conn.PublishMsg(&request); err != nil {
			return nil, err
		}
	}

	if err := r.await(ctx, b, reconnects); err != nil {
		return nil, err
	}
	return b.replies, nil
}

// await waits for the batch's replies, for as long as they can still come.
func (r *requester) await(ctx context.Context, b *batch, reconnects uint64) error {
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	for range replyTimeout / lookEvery {
		select {
		case <-b.done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-look.C:
		}
		if !r.conn.IsConnected() || r.conn.Stats().Reconnects != reconnects {
			return nats.ErrDisconnected
		}
	}
	// A refusal for want of permission reaches the connection and not the request.
	if last := r.conn.LastError(); errors.Is(last, nats.ErrPermissionViolation) {
		return fmt.Errorf("no reply in %v, after %w", replyTimeout, last)
	}
	return fmt.Errorf("no reply in %v: %w", replyTimeout, nats.ErrTimeout)
}

func (r *requester) register(b *batch) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last++
	r.batches[r.last] = b
	return r.last
}

func (r *requester) unregister(number uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.batches, number)
}

func (r *requester) close() error {
	if !r.subscription.IsValid() || r.conn.IsDraining() {
		return nil
	}
	return r.subscription.Unsubscribe()
}
