package main_test

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/retry"
)

// startInTransactions runs a consumer whose lanes are the bodies.
func startInTransactions(t *testing.T, b broker, config consumer.Config, try func(*consumer.Message) error) shell {
	storeURL := sqliteURL(t)
	config.Name, config.OrderBy = testenv.Name(t), func(m *consumer.Message) (string, error) { return string(m.Body), nil }
	source := b.source(t)
	handler := consumer.Tx(openStore(t, storeURL).SQLite, func(_ context.Context, _ *sql.Tx, m *consumer.Message) error { return try(m) })
	ended := make(chan error)
	go func() { ended <- consumer.Run(t.Context(), config, source, handler) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	return shell{t: t, env: []string{"SEMEL_STORE=" + storeURL, "SEMEL_BROKER=" + b.url, "SEMEL_NAME=" + config.Name}}
}

func TestStatusGivesTheTrueLagAndNamesWhatIsStuck(t *testing.T) {
	onEachBroker(t, func(t *testing.T, b broker) {
		b.publish("stuck-1", "acct-stuck")
		b.publish("stuck-2", "acct-stuck")
		for n := range 30 {
			b.publish(fmt.Sprint("pay-", n), fmt.Sprint("acct-", n))
		}
		sh := startInTransactions(t, b, consumer.Config{Retry: retry.Policy{Attempts: retry.Unlimited}}, func(m *consumer.Message) error {
			if string(m.Body) == "acct-stuck" {
				return errors.New("the account is locked")
			}
			return nil
		})
		sh.await(`(?s)state +running\nlag +2 messages unfinished.*lanes retrying +1\n`+
			`held up by +\S+/0/\d, key "stuck-1", lane "acct-stuck" with 1 behind it.*\n +error +the account is locked`, "status", "--quick", "--name", "")

		stuck := sh.json("status")[0]["failing"].([]any)[0].(object)
		for _, term := range []any{"stuck-1", stuck["position"], stuck["record"]} {
			explained := sh.json("explain", term.(string), "--name", "")
			require.Len(t, explained, 1)
			assert.Subset(t, explained[0], object{"key": "stuck-1", "lane": "acct-stuck", "error": "the account is locked"})
		}
		stream := strings.Split(stuck["position"].(string), "/")[0]
		assert.Regexp(t, `key +pay-\d+\nstate +done`, sh.ok("explain", stream+"/0/10"))
		for _, position := range []string{stream + "/0/1000", stream + "/7/1", "missing/0/1"} {
			assert.Equal(t, []string{"unknown"}, sh.column("state", "explain", position))
		}
	})
}

func TestWhateverNamesADeadLetterCanBeLookedUp(t *testing.T) {
	t.Parallel()
	b := newNATS(t)
	v := startService(t, b, sqliteURL(t), func(m *consumer.Message) error {
		if m.Key == "bad" {
			return retry.Permanent(errors.New("no such account"))
		}
		return nil
	})
	b.publish("bad", "first")
	b.publish("good", "second")
	v.awaitEffect("second")

	v.await(`^RECORD .*\n\w{32} .* done .*\n$`, "list", "--state", "done")
	listed := v.json("list")
	require.Len(t, listed, 1)
	assert.Subset(t, listed[0], object{"state": "dead-lettered", "error": "no such account"})
	record, letter := listed[0]["record"].(string), listed[0]["letter"].(string)
	for _, term := range []string{"bad", record, strings.ToUpper(record[:8] + "-" + record[8:]), letter, "PAY/0/1"} {
		explained := v.json("explain", term)
		require.Len(t, explained, 1, term)
		assert.Subset(t, explained[0], object{"key": "bad", "record": record, "letter": letter, "position": "PAY/0/1"})
	}
	assert.Equal(t, []string{record}, v.column("record", "explain", letter, "--broker", ""))

	assert.Len(t, v.json("list", "--state", "done,dead_lettered", "--limit", "1"), 1)
	v.fails("is none of", "list", "--state", "stuck")

	b.publish("good", "changed")
	v.await(`(?s)state +done.*mismatch.*first message +handled 20.*this message +published 20.*7 bytes\n +changed`, "explain", "PAY/0/3")
}

func TestAConsumerIsPausedAndResumed(t *testing.T) {
	t.Parallel()
	b := newNATS(t)
	v := startService(t, b, sqliteURL(t), succeed)
	v.await(`state +running`, "status")
	v.ok("pause", "--reason", "moving the ledger")
	v.await(`(?s)state +paused: moving the ledger.*instance .* paused`, "status")
	b.publish("k", "held back")
	v.await(`lag +1 message unfinished`, "status")
	assert.NotContains(t, v.column("state", "explain", "k"), "done")
	v.ok("resume")
	v.awaitEffect("held back")

	_, stderr, err := v.run("pause", "--name", "typo")
	require.NoError(t, err)
	assert.Contains(t, stderr, `no running instance of "typo"`)
	v.fails("--name", "resume", "--name", "")
}

func TestBadMessagesThatLookLikeAnOutageSpendTheirAttemptsWhenTold(t *testing.T) {
	t.Parallel()
	b := newNATS(t)
	for n := range 3 {
		b.publish(fmt.Sprint("k", n), fmt.Sprint("acct-", n))
	}
	config := consumer.Config{Retry: retry.Policy{Attempts: 3, Initial: time.Second}}
	sh := startInTransactions(t, b, config, func(*consumer.Message) error { return errors.New("unknown field") })
	sh.await(`(?s)state +outage: .*unknown field.*dead letters +0`, "status")
	sh.ok("resume", "--spend-attempts")
	sh.await(`dead letters exhausted +3`, "status")
}

// startUI returns the console's address.
func startUI(t testing.TB, sh shell, args ...string) (string, *exec.Cmd) {
	cmd := sh.command(append([]string{"ui", "--json"}, args...)...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context kills it.
	var printed struct{ URL string }
	require.NoError(t, json.NewDecoder(bufio.NewReader(stdout)).Decode(&printed))
	return printed.URL, cmd
}

func fetch(t require.TestingT, method, url, body string) string {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return fmt.Sprint(response.StatusCode, " ", string(answer))
}

func TestUIServesTheConsoleUnderItsToken(t *testing.T) {
	onEachBroker(t, func(t *testing.T, b broker) {
		sh := bury(t, b, testenv.Name(t), 3, func(int, *consumer.Letter) {})
		name := strings.TrimPrefix(sh.env[1], "SEMEL_NAME=")
		storeURL := sqliteURL(t)
		openStore(t, storeURL)
		url, _ := startUI(t, sh, "--read-only", "--store", storeURL)
		require.Regexp(t, `^http://127\.0\.0\.1:\d+/\w{26}/$`, url)
		assert.Contains(t, fetch(t, "GET", url, ""), "<title>semel</title>")
		assert.Contains(t, fetch(t, "GET", url+"api/letters?consumer="+name, ""), `"total":3`)
		assert.Regexp(t, "^403 .*read-only", fetch(t, "POST", url+"api/pause?consumer="+name, "{}"))
		assert.Regexp(t, "^403 ", fetch(t, "GET", url[:len(url)-27]+"api/setup", ""))
	})
}
