package nats

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	confirmTimeout = 2 * time.Second
	// ackEvery lets a busy consumer's acknowledgements share writes to the socket.
	ackEvery = 5 * time.Millisecond
)

// The answers to a delivery. An empty one acknowledges it.
var (
	answerDone       []byte
	answerInProgress = []byte("+WPI")
	answerGiveBack   = []byte("-NAK")
)

// An ackTracker knows which messages of one durable this process holds. It keeps
// them in progress, acknowledges them, and in the end gives back the rest.
type ackTracker struct {
	conn     *nats.Conn
	wake     chan struct{}
	progress *time.Ticker
	// cleanups are the deletions that must precede an acknowledgement.
	cleanups sync.WaitGroup
	// lastReply is where the latest answer went. It belongs to run, then to close.
	lastReply string

	mu sync.Mutex
	// held is keyed by stream sequence, as the server's acknowledgements are.
	held     map[int64]*receipt
	done     []string
	created  time.Time
	deadline time.Duration
	closing  bool
}

// A receipt settles one message.
type receipt struct {
	acks               *ackTracker
	reply              string
	sequence, storedAt int64
}

func newAckTracker(conn *nats.Conn, info *jetstream.ConsumerInfo) *ackTracker {
	t := &ackTracker{conn: conn, wake: make(chan struct{}, 1), progress: time.NewTicker(time.Hour), held: map[int64]*receipt{}}
	t.follow(info)
	return t
}

// follow adapts to the durable as it is now.
func (t *ackTracker) follow(info *jetstream.ConsumerInfo) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if deadline := ackDeadline(info.Config); deadline != t.deadline {
		t.deadline = deadline
		t.progress.Reset(max(deadline/3, time.Millisecond))
	}
	if !info.Created.Equal(t.created) {
		t.created, t.done = info.Created, nil
		clear(t.held)
	}
}

// forget drops what is held, so that no answer can settle another message of
// the same sequence. Whatever is still in the stream comes again.
func (t *ackTracker) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done = nil
	clear(t.held)
}

// track returns nil for a redelivery of a held message, which the first
// delivery's receipt settles too.
func (t *ackTracker) track(reply string, d delivery) *receipt {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.held[d.sequence]; r != nil && r.storedAt == d.storedAt {
		return nil
	}
	r := &receipt{acks: t, reply: reply, sequence: d.sequence, storedAt: d.storedAt}
	t.held[d.sequence] = r
	return r
}

// Ack only queues the answer, since a publish can block on a stalled socket.
func (r *receipt) Ack() { r.finish(true) }

// finish stops keeping the message in progress. Unless done, it comes again.
func (r *receipt) finish(done bool) {
	t := r.acks
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.held[r.sequence] != r {
		return
	}
	delete(t.held, r.sequence)
	if !done {
		return
	}
	if t.done = append(t.done, r.reply); len(t.done) == 1 {
		select {
		case t.wake <- struct{}{}:
		default:
		}
	}
}

// ackAfter runs cleanup in the background, and acknowledges if that succeeds.
func (r *receipt) ackAfter(cleanup func() error) {
	t := r.acks
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closing {
		t.cleanups.Go(func() { r.finish(cleanup() == nil) })
	}
}

// run sends answers until stop is closed. One that is lost costs a redelivery,
// which the store knows for a duplicate, so none is retried.
func (t *ackTracker) run(stop <-chan struct{}) {
	defer t.progress.Stop()
	var batch []string
	rest := time.NewTimer(0)
	defer rest.Stop()
	for wake := t.wake; ; {
		select {
		case <-rest.C:
			wake = t.wake
		case <-wake:
			t.mu.Lock()
			batch, t.done = t.done, batch[:0]
			busy := len(t.held) > 0
			t.mu.Unlock()
			if busy {
				wake = nil
				rest.Reset(ackEvery)
			}
			_ = t.answer(batch, answerDone)
		case <-t.progress.C:
			// During an outage these would only fill the connection's buffer.
			if t.conn.IsConnected() {
				_ = t.answer(t.heldReplies(), answerInProgress)
			}
		case <-stop:
			return
		}
	}
}

// heldReplies are in stream order, which is the order that the server will
// deliver them in if they are given back.
func (t *ackTracker) heldReplies() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	replies := make([]string, 0, len(t.held))
	for _, sequence := range slices.Sorted(maps.Keys(t.held)) {
		replies = append(replies, t.held[sequence].reply)
	}
	return replies
}

func (t *ackTracker) heldSequences() []int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.held))
}

func (t *ackTracker) answer(replies []string, answer []byte) error {
	for _, reply := range replies {
		if err := t.conn.Publish(reply, answer); err != nil {
			return err
		}
		t.lastReply = reply
	}
	return nil
}

// close sends the last acknowledgements, gives back what is still held, and
// waits until the server has acted on both. It follows run. A message that is
// settled later leaves the held ones, and the server is not told.
func (t *ackTracker) close(ctx context.Context) error {
	t.mu.Lock()
	t.closing = true
	t.mu.Unlock()
	t.cleanups.Wait()

	unfinished := t.heldReplies()
	t.mu.Lock()
	done := t.done
	t.done = nil
	t.mu.Unlock()
	err := errors.Join(t.answer(done, answerDone), t.answer(unfinished, answerGiveBack))
	if err != nil || t.lastReply == "" {
		return err
	}

	// The server takes a durable's answers in turn, so this reply follows them all.
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	_, err = t.conn.RequestWithContext(ctx, t.lastReply, answerInProgress)
	return err
}
