package outbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/semel-go/semel/internal/outboxdb"
)

const (
	// The relay reads no further while its window has this many rows or bytes.
	windowRows, windowBytes = 2 * pageRows, 3 * pageBytes
	// Sent rows are deleted once there are deleteRows of them, or after deleteAfter.
	deleteRows, deleteAfter = pageRows / 2, 50 * time.Millisecond
)

// A window holds the rows that the relay has read and not yet deleted. Only the first row of a
// lane is ever out with the broker, so no failure, and no second relay, can reorder first copies.
type window struct {
	// ready is raised for the sender, and room for the relay.
	ready, room signal

	mu    sync.Mutex
	lanes map[int64]*lane
	// rows and bytes measure the lanes. ids also has the rows that were sent.
	rows, bytes int
	ids         map[int64]struct{}
	// A lane is in one of these, or is out with the broker, or is waiting to be tried again.
	sendable []*lane
	stopped  []stoppedLane

	acknowledged      []int64
	firstAcknowledged time.Time
}

// A lane is the rows of one topic and record key, in order.
type lane struct {
	rows []*outboxdb.Row
	// trouble belongs to the sender, and is nil unless the first row has failed.
	trouble *trouble
}

type stoppedLane struct {
	*lane
	hold outboxdb.Hold
}

// A turn is a lane's first row, on its way to the broker.
type turn struct {
	lane *lane
	row  *outboxdb.Row
}

func newWindow() *window {
	return &window{ready: newSignal(), room: newSignal(), lanes: map[int64]*lane{}, ids: map[int64]struct{}{}}
}

func (w *window) add(rows []*outboxdb.Row) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, row := range rows {
		l := w.lanes[row.Lane]
		if l == nil {
			l = &lane{}
			w.lanes[row.Lane] = l
			w.offer(l)
		}
		l.rows, w.ids[row.ID] = append(l.rows, row), struct{}{}
		w.rows, w.bytes = w.rows+1, w.bytes+row.Size()
	}
}

func (w *window) offer(l *lane) {
	if w.sendable = append(w.sendable, l); len(w.sendable) == 1 {
		w.ready.raise()
	}
}

// above returns the IDs in the window that are higher than the cursor.
func (w *window) above(cursor int64) (ids []int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id := range w.ids {
		if id > cursor {
			ids = append(ids, id)
		}
	}
	return ids
}

func (w *window) isFull() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.full()
}

func (w *window) full() bool { return w.rows >= windowRows || w.bytes >= windowBytes }

// awaitRoom returns when the relay may have something to do, and at the latest after limit.
func (w *window) awaitRoom(ctx context.Context, limit time.Duration) {
	select {
	case <-w.room:
	case <-time.After(limit):
	case <-ctx.Done():
	}
}

// take returns the turns that can be sent now. Each must come back through acknowledge, again or stop.
func (w *window) take() []turn {
	w.mu.Lock()
	defer w.mu.Unlock()
	turns := make([]turn, len(w.sendable))
	for i, l := range w.sendable {
		turns[i] = turn{l, l.rows[0]}
	}
	clear(w.sendable)
	w.sendable = w.sendable[:0]
	return turns
}

func (w *window) acknowledge(t turn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.acknowledged = append(w.acknowledged, t.row.ID); len(w.acknowledged) == 1 {
		w.firstAcknowledged = time.Now()
	}
	wasFull := w.full()
	if w.rows, w.bytes = w.rows-1, w.bytes-t.row.Size(); wasFull && !w.full() {
		w.room.raise()
	}
	t.lane.rows[0] = nil
	if t.lane.rows = t.lane.rows[1:]; len(t.lane.rows) > 0 {
		w.offer(t.lane)
	} else {
		delete(w.lanes, t.row.Lane)
	}
}

func (w *window) again(t turn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.offer(t.lane)
}

// stop sends no more of the lane, which stays until the relay has written the hold.
func (w *window) stop(t turn, hold outboxdb.Hold) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = append(w.stopped, stoppedLane{t.lane, hold})
	w.room.raise()
}

func (w *window) holds() (holds []outboxdb.Hold) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.stopped {
		holds = append(holds, l.hold)
	}
	return holds
}

// dropHeld drops the lanes of the first n holds.
func (w *window) dropHeld(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.stopped[:n] {
		delete(w.lanes, l.rows[0].Lane)
		for _, row := range l.rows {
			delete(w.ids, row.ID)
			w.rows, w.bytes = w.rows-1, w.bytes-row.Size()
		}
	}
	w.stopped = slices.Delete(w.stopped, 0, n)
}

// sent returns the IDs of the acknowledged rows, if they are due to be deleted or now is set.
func (w *window) sent(now bool) []int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now || len(w.acknowledged) >= deleteRows || time.Since(w.firstAcknowledged) >= deleteAfter {
		return slices.Clone(w.acknowledged)
	}
	return nil
}

// forget takes what sent returned, once those rows are deleted.
func (w *window) forget(sent []int64) {
	if len(sent) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range sent {
		delete(w.ids, id)
	}
	w.acknowledged, w.firstAcknowledged = slices.Delete(w.acknowledged, 0, len(sent)), time.Now()
}
