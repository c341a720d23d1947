package outbox

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/outboxdb"
	"github.com/semel-go/semel/store"
)

const (
	pageRows, pageBytes = 4096, 4 << 20
	// callTimeout bounds one call to the database.
	callTimeout = 30 * time.Second
	// parting is how long a relay that stops waits for the broker, and then for the database.
	parting = 2 * time.Second
	// The lanes that the relay has set aside are tried again after resumeAfter, if it has
	// caught up with the others, and in any case once in resumeAtLatest.
	resumeAfter, resumeAtLatest = 5 * time.Second, time.Minute
)

// A relay moves events from the table to its window, and writes down what became of them.
//
// A transaction may commit after others that took higher IDs. So the cursor passes an ID only
// once no transaction can still add a row below it, and reads skip the rows above the cursor
// that are already in the window.
type relay struct {
	*Table
	window  *window
	sender  *sender
	session outboxdb.Session

	// Each row up to cursor is in the window, is deleted, or is in a lane that was held when
	// the table had seen that many releases.
	cursor, releases int64
	// highest is the highest ID that was read.
	highest int64
	// caughtUp is set when the last read reached the table's end, and idle if it also found nothing.
	caughtUp, idle bool
	// setAsideAt is since when lanes may be waiting for the relay to resume them, or zero.
	setAsideAt, resumedAt time.Time
}

func newRelay(t *Table, publisher Publisher, connection Connection) *relay {
	w := newWindow()
	return &relay{
		Table: t, window: w, sender: &sender{Table: t, window: w, rules: publisher, connection: connection},
		setAsideAt: time.Now().Add(-resumeAfter), resumedAt: time.Now(), // An earlier relay may have left some.
	}
}

// run returns nil when ctx ends.
func (r *relay) run(ctx context.Context) error {
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return r.sender.run(running) })
	group.Go(func() error { return r.keepReading(running) })
	err := group.Wait()

	if sent := r.window.sent(true); len(sent) > 0 && !errors.Is(err, outboxdb.ErrStale) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), parting)
		defer cancel()
		_ = r.session.Settle(ctx, sent, 0) // If this fails, the next relay sends them again.
	}
	return err
}

func (r *relay) keepReading(ctx context.Context) error {
	for failures := 0; ; {
		start := time.Now()
		found, err := r.step(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, outboxdb.ErrStale), store.Unmendable(err):
			return err
		}
		r.outages.Report(partDatabase, err)
		if err != nil {
			failures++
			backoff.Sleep(ctx, backoff.After(failures))
			continue
		}
		failures = 0
		if r.window.isFull() {
			r.window.awaitRoom(ctx, idlePoll)
		} else if r.caughtUp {
			r.alarm.wait(ctx, start, found)
		}
	}
}

// step does all that is due in the database, and reports whether it found new events.
func (r *relay) step(ctx context.Context) (found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if r.session == nil {
		if r.session, err = r.db.Open(ctx); err != nil {
			return false, err
		}
	}
	if err := r.hold(ctx); err != nil {
		return false, err
	}
	if err := r.resume(ctx); err != nil {
		return false, err
	}
	rows, cursor, err := r.read(ctx)
	if err != nil {
		return false, err
	}

	var last int64
	if len(rows) > 0 {
		last = rows[len(rows)-1].ID
	}
	if sent := r.window.sent(false); len(sent) > 0 || last != 0 {
		if err := r.session.Settle(ctx, sent, last); err != nil {
			return false, err
		}
		r.window.forget(sent)
	}
	r.cursor, r.highest = cursor, max(r.highest, last)
	r.window.add(rows)
	return len(rows) > 0, nil
}

// read returns new rows, and where the cursor will stand once they are in the window.
func (r *relay) read(ctx context.Context) (rows []*outboxdb.Row, cursor int64, err error) {
	if r.window.isFull() {
		r.caughtUp = false
		return nil, r.cursor, nil
	}
	if r.idle && r.cursor >= r.highest {
		if changed, err := r.session.Changed(ctx, r.cursor, r.releases); !changed {
			r.caughtUp = true
			return nil, r.cursor, err
		}
	}
	page, err := r.session.Read(ctx, outboxdb.Query{After: r.cursor, Skip: r.window.above(r.cursor), Rows: pageRows, Bytes: pageBytes})
	if err != nil {
		return nil, 0, err
	}
	if page.Releases != r.releases {
		// The page may have rows of a lane whose earlier ones lie behind the cursor.
		r.releases = page.Releases
		r.rewind()
		return nil, r.cursor, nil
	}

	size := 0
	for _, row := range page.Rows {
		size += row.Size()
	}
	r.caughtUp, r.idle = len(page.Rows) < pageRows && size < pageBytes, len(page.Rows) == 0
	if cursor = page.Complete; !r.caughtUp {
		cursor = min(cursor, page.Rows[len(page.Rows)-1].ID)
	}
	return page.Rows, max(cursor, r.cursor), nil
}

func (r *relay) rewind() { r.cursor, r.caughtUp, r.idle = 0, false, false }

// hold writes down the events that couldn't be sent, and drops their lanes from the window.
func (r *relay) hold(ctx context.Context) error {
	holds := r.window.holds()
	if len(holds) == 0 {
		return nil
	}
	held, err := r.session.Hold(ctx, holds)
	if err != nil {
		return err
	}
	if held < len(holds) { // Someone has deleted a row, so nothing holds its lane.
		r.rewind()
	}
	r.window.dropHeld(len(holds))

	var refused []outboxdb.Hold
	for _, hold := range holds {
		if hold.By == outboxdb.Operator {
			refused = append(refused, hold)
		} else if r.setAsideAt.IsZero() {
			r.setAsideAt = time.Now()
		}
	}
	if len(refused) > 0 {
		r.options.Logger.Error("semel: the broker refuses events, which hold up their record keys; see `semel outbox list`",
			"events", len(refused), "id", refused[0].ID, "reason", refused[0].Reason)
	}
	return nil
}

// resume also runs when this relay has set nothing aside, as a former one's hold may land late.
func (r *relay) resume(ctx context.Context) error {
	due := !r.setAsideAt.IsZero() && time.Since(r.setAsideAt) >= resumeAfter && r.caughtUp
	if !due && time.Since(r.resumedAt) < resumeAtLatest {
		return nil
	}
	_, err := r.db.Resume(ctx)
	if err == nil {
		r.setAsideAt, r.resumedAt = time.Time{}, time.Now()
	}
	return err
}
