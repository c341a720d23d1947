package main_test

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

var stores = map[string]func(testing.TB) string{
	"sqlite":   sqliteURL,
	"postgres": testenv.Postgres,
	"nats":     testenv.NATS,
	"redis":    func(t testing.TB) string { return testenv.Redis(t) + "?prefix=" + testenv.Name(t) },
}

func storeShell(t testing.TB, url string) shell {
	return shell{t: t, env: []string{"SEMEL_STORE=" + url, "SEMEL_NAME=billing"}}
}

func claim(t *testing.T, s *open.Backend, key string, lease time.Duration) *store.Claim {
	answer, err := s.Claim(t.Context(), store.Request{Scope: store.Scope{Name: "billing", Topic: "pay"}, Key: key, Lease: lease})
	require.NoError(t, err)
	require.Equal(t, store.Acquired, answer.Status)
	return answer.Claim
}

func TestKeysAreMarkedExplainedCountedAndForgottenInEveryStore(t *testing.T) {
	t.Parallel()
	for name, newURL := range stores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := newURL(t)
			sh := storeShell(t, url)
			sh.ok("migrate")
			assert.NotContains(t, sh.column("ok", "check"), "false")
			s := openStore(t, url)
			require.NoError(t, s.Release(t.Context(), claim(t, s, "failed", 0), "card declined"))
			claim(t, s, "running", 0)

			sh.stdin = "a\n-b c\na\n"
			assert.Equal(t, []object{{"marked": 4.0, "already_done": 2.0, "held": 0.0}}, sh.json("mark", "--topic", "pay, refund"))
			sh.stdin = "running\n"
			sh.fails("holds 1 key", "mark", "--topic", "pay")
			assert.Equal(t, []string{"pay", "refund"}, sh.column("topic", "explain", "a"))
			assert.Contains(t, sh.ok("explain", "--", "-b c"), "semel forget --name billing --topic pay -- '-b c'")
			assert.Regexp(t, `state +released(?s:.*)error +card declined`, sh.ok("explain", "failed"))
			assert.Regexp(t, fmt.Sprintf(`state +held(?s:.*)holder .*%d\nlease ends .*\(in `, os.Getpid()), sh.ok("explain", "running"))
			assert.Equal(t, []string{"unknown"}, sh.column("state", "explain", "a", "--name", "audit"))

			status := sh.json("status", "--name", "")
			require.Len(t, status, 1)
			assert.Equal(t, object{"done": 4.0, "held": 1.0, "abandoned": 0.0, "released": 1.0, "dead-lettered": 0.0}, status[0]["records"])

			sh.fails("another holder", "forget", "running")
			sh.fails("has 2 records", "forget", "a")
			sh.ok("forget", "a", "--topic", "pay")
			sh.fails("no such record", "forget", "a", "--topic", "pay")
			assert.Equal(t, []string{"refund"}, sh.column("topic", "explain", "a"))
			claim(t, s, "a", 0)
			assert.Len(t, sh.json("forget", "--all", "--", "-b c"), 2)
		})
	}
}

func TestEveryKeyOfALongListIsMarkedAndCountedOnce(t *testing.T) {
	t.Parallel()
	const count = 3000 // with two topics, more batches than are sent at once
	sh := storeShell(t, testenv.NATS(t))
	var keys strings.Builder
	for n := range count {
		fmt.Fprintln(&keys, "key", n)
	}
	sh.stdin = keys.String() + "a\tb\n"
	sh.fails(fmt.Sprint("line ", count+1), "mark", "--topic", "pay")
	marked := sh.json("status")[0]["records"].(object)["done"].(float64)

	sh.stdin = keys.String()
	assert.Equal(t, []object{{"marked": 2*count - marked, "already_done": marked, "held": 0.0}}, sh.json("mark", "--topic", "pay,refund"))
	assert.Subset(t, sh.json("status")[0]["records"], object{"done": 2.0 * count})
}

func TestMarkFailsWhenTheStoreFillsUpPartWay(t *testing.T) {
	t.Parallel()
	sh := storeShell(t, testenv.StartRedis(t, "--maxmemory", "3mb").URL)
	var keys strings.Builder
	for n := range 100_000 {
		fmt.Fprintln(&keys, "key", n)
	}
	sh.stdin = keys.String()
	assert.Regexp(t, `mark: .*maxmemory.*\n.*safe to run this again`, sh.fails("maxmemory", "mark", "--topic", "pay"))
}

func TestAClaimIsAsOldAsItsStartAndAbandonedOnceItLapses(t *testing.T) {
	t.Parallel()
	url := sqliteURL(t)
	sh, s := storeShell(t, url), openStore(t, url)
	before := time.Now().Truncate(time.Millisecond)
	oldest := claim(t, s, "oldest", 0)
	after := time.Now()
	claim(t, s, "lapsing", time.Second)
	claim(t, s, "newer", 0)
	assert.Contains(t, sh.ok("status"), "oldest live claim")
	require.NoError(t, s.Extend(t.Context(), oldest))
	require.NoError(t, s.Close())

	sh.await(`state +abandoned`, "explain", "lapsing")
	assert.Subset(t, sh.json("status")[0]["oldest_claim"], object{"record": oldest.ID().String()})
	since, err := time.Parse(time.RFC3339, sh.column("since", "explain", "oldest")[0])
	require.NoError(t, err)
	assert.WithinRange(t, since, before, after)
}

func TestOnlyPurgeTakesWhatIsDue(t *testing.T) {
	t.Parallel()
	sh := storeShell(t, sqliteURL(t))
	sh.stdin = "brief\n"
	sh.ok("mark", "--topic", "pay", "--retention", "1ms")
	sh.stdin = "kept\n"
	sh.ok("mark", "--topic", "pay")
	sh.await(`purge backlog +1`, "status")
	assert.Equal(t, "purged 1 record\n", sh.ok("purge"))
	assert.Equal(t, []string{"unknown"}, sh.column("state", "explain", "brief"))
	assert.Equal(t, []string{"done"}, sh.column("state", "explain", "kept"))
}

func TestAConsumerSkipsTheKeysOfAListSavedOnWindows(t *testing.T) {
	t.Parallel()
	b := newNATS(t)
	v := startService(t, b, sqliteURL(t), succeed)
	list := filepath.Join(t.TempDir(), "keys.txt")
	require.NoError(t, os.WriteFile(list, []byte("\xff\xfea\x00\r\x00\n\x00\r\x00\n\x00\xe4\x00\r\x00\n\x00"), 0o600))
	assert.Equal(t, "a\nä\n", v.ok("mark", list, "--dry-run"))
	v.fails("--topic", "mark", list)
	v.fails("wildcard", "mark", list, "--topic", "pay.>")
	v.ok("mark", list, "--topic", b.topic)
	for _, key := range []string{"a", "ä", "new"} {
		b.publish(key, key)
	}
	assert.Equal(t, []string{"new"}, v.awaitEffect("new"))
}

func TestVerbsThatReadCreateNothing(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"sqlite", "postgres", "nats"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := stores[name](t)
			sh := storeShell(t, url)
			for _, args := range []string{"explain k", "status", "forget k", "purge", "explain k"} {
				sh.fails("semel: store", strings.Fields(args)...)
			}
			assert.Contains(t, sh.fails("1 check failed", "check"), "FAILED")
			sh.fails("semel: store", "status")
			if path, isFile := strings.CutPrefix(url, "sqlite:"); isFile {
				assert.NoFileExists(t, path)
			}
		})
	}
}

func TestPrintedMigrationSetsTheStoreUp(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	separator := "?"
	if strings.Contains(server, "?") {
		separator = "&"
	}
	sh := storeShell(t, server+separator+"table=inbox")
	migration := sh.ok("migrate", "--print")
	sh.fails("inbox", "status")
	require.NoError(t, servers.Exec(t.Context(), server, migration))
	assert.NotContains(t, sh.column("ok", "check"), "false")
}

func TestPrintedMigrationForSQLiteHasTheTableOfTheURL(t *testing.T) {
	t.Parallel()
	url := sqliteURL(t)
	db, err := sql.Open("sqlite", strings.TrimPrefix(url, "sqlite:"))
	require.NoError(t, err)
	defer db.Close()
	sh := storeShell(t, url+"?table=inbox")
	_, err = db.ExecContext(t.Context(), sh.ok("migrate", "--print"))
	require.NoError(t, err)
	sh.ok("status")
	sh.fails(`unknown setting ["tabel"]`, "migrate", "--print", "--store", url+"?tabel=inbox")
}
