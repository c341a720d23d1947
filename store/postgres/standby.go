package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sync/semaphore"

	"github.com/semel-go/semel/store"
)

// A commit waits for a synchronous standby, but a cancel request, a terminated session or a restart
// cuts that wait short. Its rows are then visible on the primary alone, and a failover loses them.
// So nothing that was read from such a server is reported until a later commit has reached the
// standby, which receives the log in order.

var (
	errNotReplicated = fmt.Errorf("%w: its wait for the synchronous standby was cancelled", errCommitUnclear)
	errServerChanged = errors.New("the server restarted or failed over meanwhile")
)

// A primary identifies one run of a server that has a synchronous standby. It is empty for a
// server that has none.
type primary string

const (
	serverStart = "timestamptz_send(pg_postmaster_start_time())"
	// selectPrimary is asked along with each read, as a standby can be added at any time.
	selectPrimary = "select case when current_setting('synchronous_standby_names') <> '' then " + serverStart + " end"
)

// A standbyWait lets concurrent callers share the commits that they wait behind.
type standbyWait struct {
	// writing is held for each commit, and guards the outcome of the last that succeeded.
	writing     *semaphore.Weighted
	started     atomic.Uint64
	succeeded   uint64
	succeededOn primary
}

// awaitStandby returns once all that is visible on the server is on its synchronous standby too.
func (d *driver) awaitStandby(ctx context.Context, server primary) error {
	if server == "" {
		return nil
	}
	on, err := d.standby.after(ctx, d.commitAWrite)
	if err == nil && on != server {
		err = errServerChanged
	}
	if err != nil {
		return fmt.Errorf("waiting for the synchronous standby: %w", err)
	}
	return nil
}

// after returns once a commit that started after the call has succeeded, and says on which server.
func (w *standbyWait) after(ctx context.Context, commit func(context.Context) (primary, error)) (primary, error) {
	earlier := w.started.Load()
	if err := w.writing.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer w.writing.Release(1)
	if w.succeeded <= earlier {
		number := w.started.Add(1)
		on, err := commit(ctx)
		if err != nil {
			return "", err
		}
		w.succeeded, w.succeededOn = number, on
	}
	return w.succeededOn, nil
}

// commitAWrite inserts a row and deletes it, since a commit that wrote nothing waits for no standby.
func (d *driver) commitAWrite(ctx context.Context) (on primary, err error) {
	id := idArgument(store.Scope{Topic: "semel.standby"}.ID(store.NewKey()))
	err = d.run(ctx,
		call{sql: d.sql.insertBlank, arguments: []argument{id}, row: func(row [][]byte) { on = primary(row[0]) }},
		call{sql: d.sql.delete, arguments: []argument{id, intArgument(0)}},
	)
	return on, err
}

// cancelledStandbyWait is the server's routine that warns of a commit whose wait was cancelled.
// The commit then reports success. The warning has no code of its own, and its text is translated.
const cancelledStandbyWait = "SyncRepWaitForLSN"

// watchForCancelledWaits has connections note that warning in their state.
func watchForCancelledWaits(config *pgconn.Config) {
	onNotice := config.OnNotice
	config.OnNotice = func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.Routine == cancelledStandbyWait {
			stateOf(conn).notReplicated = true
		}
		if onNotice != nil {
			onNotice(conn, notice)
		}
	}
}

// commitOn runs statements that end in a commit, and fails on that warning. It reads the replies
// itself, as pgx shows warnings only to whoever configured the pool.
func commitOn(ctx context.Context, conn *pgconn.PgConn, statements string) (outcome error) {
	conn.Frontend().SendQuery(&pgproto3.Query{String: statements})
	err := conn.Frontend().Flush()
	for err == nil {
		var reply pgproto3.BackendMessage
		reply, err = conn.ReceiveMessage(ctx)
		switch reply := reply.(type) {
		case *pgproto3.NoticeResponse:
			if reply.Routine == cancelledStandbyWait {
				outcome = errNotReplicated
			}
		case *pgproto3.ErrorResponse:
			outcome = pgconn.ErrorResponseToPgError(reply)
		case *pgproto3.ReadyForQuery:
			return outcome
		}
	}
	// A session that waits for a standby doesn't notice that its client has gone.
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _ = conn.CancelRequest(closing), conn.Close(closing)
	return fmt.Errorf("%w: %w", errCommitUnclear, err)
}
