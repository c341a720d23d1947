package outbox_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
)

func TestAnEventThatTheStandbyLacksIsNotSent(t *testing.T) {
	t.Parallel()
	primary := testenv.StartPostgres(t)
	standby := testenv.StartPostgresStandby(t, primary)
	// The relay follows a failover. The writer's commits are visible without the standby, as they
	// are after a cancelled wait.
	either := strings.Replace(primary.URL, primary.Addr, primary.Addr+","+standby.Addr, 1) + "&target_session_attrs=read-write"
	in, hasty, watcher, b := onPgx(t, either), onPgx(t, primary.URL+"&synchronous_commit=local"), openPostgres(t, primary.URL), &broker{}
	require.NoError(t, primary.WaitForStandby())
	in.relay(b)
	in.commit(event("a1"))
	in.awaitBacklog(0)

	// cancelWait waits until the relay has read the event, and cuts its wait for the standby short.
	cancelWait := func() {
		eventually(t, "the relay waits for the standby", func() (cancelled bool) {
			const cancel = `select count(pg_cancel_backend(pid)) > 0 from pg_stat_activity where wait_event = 'SyncRep' and query like '%for key share'`
			require.NoError(t, watcher.Pool().QueryRow(t.Context(), cancel).Scan(&cancelled))
			return cancelled
		})
	}
	standby.Link.Cut()
	hasty.commit(event("a2"))
	cancelWait()
	cancelWait()
	assert.Len(t, b.events(), 1)
	standby.Link.Restore()
	in.awaitBacklog(0)
	b.requireSent(t, "a1", "a2")

	standby.Link.Cut()
	hasty.commit(event("a3"))
	cancelWait()
	require.NoError(t, primary.Kill())
	require.NoError(t, standby.Promote())
	onPgx(t, standby.URL).commit(event("a4"))
	eventually(t, "the relay has followed", func() bool { return len(firstCopies(b.events())) > 2 })
	assert.Equal(t, byKey(events("a1", "a2", "a4")), byKey(firstCopies(b.events())))
}
