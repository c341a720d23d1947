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

// A ledger knows which messages of one durable this process holds. It keeps
// them in progress, acknowledges them, and in the end gives back the rest.
type ledger struct {
	conn *nats.Conn
	wake chan struct{}
	beat *time.Ticker
	// chores are the clean-ups that must precede an acknowledgement.
	chores sync.WaitGroup
	// lastReply is where the latest answer went. It belongs to run, then to close.
	lastReply string

	mu sync.Mutex
	// held is keyed by stream sequence, as the server's acknowledgements are.
	held     map[int64]*hold
	done     []string
	created  time.Time
	deadline time.Duration
	closing  bool
}

// A hold is the receipt of one message.
type hold struct {
	ledger             *ledger
	reply              string
	sequence, storedAt int64
}

func newLedger(conn *nats.Conn, info *jetstream.ConsumerInfo) *ledger {
	l := &ledger{conn: conn, wake: make(chan struct{}, 1), beat: time.NewTicker(time.Hour), held: map[int64]*hold{}}
	l.follow(info)
	return l
}

// follow adapts to the durable as it is now.
func (l *ledger) follow(info *jetstream.ConsumerInfo) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if deadline := ackDeadline(info.Config); deadline != l.deadline {
		l.deadline = deadline
		l.beat.Reset(max(deadline/3, time.Millisecond))
	}
	if !info.Created.Equal(l.created) {
		l.created, l.done = info.Created, nil
		clear(l.held)
	}
}

// abandon forgets what is held, so that no answer can settle another message of
// the same sequence. Whatever is still in the stream comes again.
func (l *ledger) abandon() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.done = nil
	clear(l.held)
}

// hold returns nil for a redelivery of a held message, which the first
// delivery's receipt settles too.
func (l *ledger) hold(reply string, d delivery) *hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := l.held[d.sequence]; h != nil && h.storedAt == d.storedAt {
		return nil
	}
	h := &hold{ledger: l, reply: reply, sequence: d.sequence, storedAt: d.storedAt}
	l.held[d.sequence] = h
	return h
}

// Ack only queues the answer, since a publish can block on a stalled socket.
func (h *hold) Ack() { h.letGo(true) }

// letGo stops keeping the message in progress. Unless done, it comes again.
func (h *hold) letGo(done bool) {
	l := h.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held[h.sequence] != h {
		return
	}
	delete(l.held, h.sequence)
	if !done {
		return
	}
	if l.done = append(l.done, h.reply); len(l.done) == 1 {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

// ackAfter runs chore in the background, and acknowledges if that succeeds.
func (h *hold) ackAfter(chore func() error) {
	l := h.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closing {
		l.chores.Go(func() { h.letGo(chore() == nil) })
	}
}

// run sends answers until stop is closed. One that is lost costs a redelivery,
// which the store knows for a duplicate, so none is retried.
func (l *ledger) run(stop <-chan struct{}) {
	defer l.beat.Stop()
	var batch []string
	rest := time.NewTimer(0)
	defer rest.Stop()
	for wake := l.wake; ; {
		select {
		case <-rest.C:
			wake = l.wake
		case <-wake:
			l.mu.Lock()
			batch, l.done = l.done, batch[:0]
			busy := len(l.held) > 0
			l.mu.Unlock()
			if busy {
				wake = nil
				rest.Reset(ackEvery)
			}
			_ = l.answer(batch, answerDone)
		case <-l.beat.C:
			// During an outage these would only fill the connection's buffer.
			if l.conn.IsConnected() {
				_ = l.answer(l.heldReplies(), answerInProgress)
			}
		case <-stop:
			return
		}
	}
}

// heldReplies are in stream order, which is the order that the server will
// deliver them in if they are given back.
func (l *ledger) heldReplies() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	replies := make([]string, 0, len(l.held))
	for _, sequence := range slices.Sorted(maps.Keys(l.held)) {
		replies = append(replies, l.held[sequence].reply)
	}
	return replies
}

func (l *ledger) answer(replies []string, answer []byte) error {
	for _, reply := range replies {
		if err := l.conn.Publish(reply, answer); err != nil {
			return err
		}
		l.lastReply = reply
	}
	return nil
}

// close sends the last acknowledgements, gives back what is still held, and
// waits until the server has acted on both. It follows run.
func (l *ledger) close(ctx context.Context) error {
	l.mu.Lock()
	l.closing = true
	l.mu.Unlock()
	l.chores.Wait()

	unfinished := l.heldReplies()
	l.mu.Lock()
	done := l.done
	l.held, l.done = nil, nil
	l.mu.Unlock()
	err := errors.Join(l.answer(done, answerDone), l.answer(unfinished, answerGiveBack))
	if err != nil || l.lastReply == "" {
		return err
	}

	// The server takes a durable's answers in turn, so this reply follows them all.
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	_, err = l.conn.RequestWithContext(ctx, l.lastReply, answerInProgress)
	return err
}
