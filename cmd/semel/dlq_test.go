package main_test

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/retry"
)

func succeed(*consumer.Message) error { return nil }

func onEachBroker(t *testing.T, test func(*testing.T, broker)) {
	t.Parallel()
	for name, newBroker := range brokers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newBroker(t))
		})
	}
}

func TestAFailedMessageIsExplainedListedAndReplayedOnce(t *testing.T) {
	onEachBroker(t, func(t *testing.T, b broker) {
		var mended atomic.Bool
		storeURL := sqliteURL(t)
		billing := startService(t, b, storeURL, func(m *consumer.Message) error {
			if m.Key == "pay-1" && !mended.Load() {
				return retry.Permanent(errors.New("no such account"))
			}
			return nil
		})
		var audited atomic.Int32
		audit := startService(t, b, "memory:", func(*consumer.Message) error { audited.Add(1); return nil })
		b.publish("pay-1", "first")
		b.publish("pay-2", "second")
		billing.awaitEffect("second")

		sh := shell{t: t}
		explained := sh.ok("explain", "pay-1", "--store", storeURL, "--name", billing.name)
		assert.Regexp(t, `state +dead-lettered(?s:.*)error +no such account`, explained)
		listed := sh.json("dlq", "list", "--broker", b.url, "--name", billing.name)
		require.Len(t, listed, 1)
		assert.Subset(t, listed[0], object{"key": "pay-1", "reason": "permanent", "error": "no such account", "topic": b.topic, "attempts": 1.0})
		assert.Contains(t, explained, fmt.Sprintf("semel dlq replay --name %s %s", billing.name, listed[0]["id"]))
		assert.Regexp(t, `^ID +AGE.*\n\w{20} .* permanent .* pay-1 +no such account\n$`, billing.ok("dlq", "list"))
		assert.Regexp(t, `header +Idempotency-Key: pay-1\n.*\nbody +first\n`, billing.ok("dlq", "show", fmt.Sprint(listed[0]["id"])))
		assert.Equal(t, []string{"dead-lettered"}, billing.column("state", "explain", "pay-1"))
		assert.Equal(t, object{"permanent": 1.0}, billing.json("status")[0]["dead_letters"])

		mended.Store(true)
		assert.Equal(t, "replayed 1 dead letter\n", sh.ok("dlq", "replay", "--all", "--broker", b.url, "--name", billing.name))
		billing.await(`state +done`, "explain", "pay-1")
		assert.Empty(t, sh.ok("--name", billing.name, "dlq", "--broker", b.url, "list", "--json"))
		assert.Equal(t, "replayed 0 dead letters\n", billing.ok("dlq", "replay", "--all"))

		b.publish("pay-3", "third")
		assert.Equal(t, []string{"second", "first", "third"}, billing.awaitEffect("third"))
		assert.Equal(t, []string{"first", "second", "third"}, audit.awaitEffect("third"))
		assert.EqualValues(t, 3, audited.Load())
		assert.Contains(t, billing.ok("check", "--topic", b.topic), "broker")
	})
}

func TestAMismatchIsExplainedAndReplayedOnlyUnderANewKey(t *testing.T) {
	t.Parallel()
	b := newNATS(t)
	v := startService(t, b, sqliteURL(t), succeed)
	b.publish("k", "first")
	b.publish("k", "second")
	v.await(`(?s)state +done.*reason +mismatch.*next +Take care.*another encoding.*--new-key`, "explain", "k")
	id := v.column("id", "dlq", "list")[0]

	_, stderr, err := v.run("dlq", "replay", "--all")
	require.NoError(t, err)
	assert.Contains(t, stderr, "left 1 letter")
	v.fails("--new-key KEY", "dlq", "replay", id)
	v.fails("has already", "dlq", "replay", id, "--new-key", "k")
	v.fails("ID of one letter", "dlq", "replay", "--all", "--new-key", "k2")
	v.ok("dlq", "replay", id, "--new-key", "k2")
	assert.Equal(t, []string{"first", "second"}, v.awaitEffect("second"))
}

// bury stores letters as a consumer would, and returns a shell that names it.
func bury(t testing.TB, b broker, name string, count int, fill func(n int, l *consumer.Letter)) shell {
	feed, err := b.source(t).Open(t.Context(), consumer.Subscription{
		Name: name, Lease: time.Minute, MaxInFlight: 1000, MaxBytes: 1 << 26, DeadLetters: true, Logger: quiet,
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, feed.Close()) })
	var group errgroup.Group
	group.SetLimit(min(1+count/10, 256))
	for n := range count {
		group.Go(func() error {
			key := fmt.Sprint("k", n)
			l := &consumer.Letter{
				ID: fmt.Sprintf("%020x", n), Consumer: name, Reason: consumer.ReasonExhausted, Error: "timeout", Time: time.Now(),
				Message: consumer.Message{
					Topic: b.topic, Key: key, Body: []byte(key), Headers: consumer.Headers{{Name: "Idempotency-Key", Value: key}},
					Position: consumer.Position{Stream: "PAY", Offset: int64(n)},
				},
			}
			fill(n, l)
			return feed.Put(t.Context(), l)
		})
	}
	require.NoError(t, group.Wait())
	return shell{t: t, env: []string{"SEMEL_BROKER=" + b.url, "SEMEL_NAME=" + name}}
}

func TestLettersAreSelectedAndDiscardedOnlyAsAsked(t *testing.T) {
	t.Parallel()
	sh := bury(t, newNATS(t), testenv.Name(t), 4, func(n int, l *consumer.Letter) {
		l.Time = l.Time.Add(-time.Duration(n) * 48 * time.Hour)
		if n%2 == 1 {
			l.Reason, l.Error = consumer.ReasonNoKey, "Account Closed"
		}
	})
	keys := func(args string) string {
		return strings.Join(sh.column("key", strings.Fields("dlq "+args)...), " ")
	}
	id := func(n int) string { return fmt.Sprintf("%020x", n) }
	assert.Equal(t, "k1 k3", keys("list --reason no-key"))
	assert.Equal(t, "k1 k3", keys("list --error closed"))
	assert.Equal(t, "k2 k3", keys("list --older-than 3d"))
	assert.Equal(t, "k2", keys("list --older-than 1d12h --newer-than 5d --reason exhausted,mismatch"))
	assert.Equal(t, "k0", keys("show --key k0"))
	assert.Equal(t, "k0 k3", keys("replay --dry-run "+id(3)+" "+id(0)))
	assert.Contains(t, sh.ok("dlq", "discard", "--all", "--dry-run"), "would discard 4 dead letters")

	sh.fails("say which letters", "dlq", "discard", "--yes")
	sh.fails("say which letters", "dlq", "replay")
	sh.fails("--error is empty", "dlq", "discard", "--yes", "--error", "")
	sh.fails("--reason is empty", "dlq", "discard", "--yes", "--reason", "")
	sh.fails("is none of", "dlq", "list", "--reason", "typo")
	sh.fails("use --key", "dlq", "show", "k0")
	sh.fails("such as 90s", "dlq", "list", "--older-than", "7")
	sh.fails("remove 4 dead letters for good", "dlq", "discard", "--all")
	sh.fails("check the name", "dlq", "list", "--name", "typo")
	assert.Equal(t, "k0 k1 k2 k3", keys("list"))

	assert.Contains(t, sh.fails("is waiting: "+id(9), "dlq", "discard", id(0), id(9)), "discarded 1 dead letter")
	assert.Equal(t, "k1 k3", keys("discard --reason no_key --yes"))
	assert.Equal(t, "k2", keys("list"))
}

func TestKeysBodiesAndErrorsCannotSteerTheTerminal(t *testing.T) {
	t.Parallel()
	const odd = "\x1b[2J\u009b\u202e\x7f\a\r\t\xff\nend"
	sh := bury(t, newNATS(t), testenv.Name(t), 1, func(_ int, l *consumer.Letter) {
		l.Error, l.Message.Key, l.Message.Topic, l.Message.Body, l.Message.RecordKey = odd, odd, odd, []byte(odd), []byte(odd)
		l.Message.Headers, l.Message.Position.Stream = consumer.Headers{{Name: odd, Value: odd}}, odd
	})
	printable := regexp.MustCompile(`^[ -~\n\x{FFFD}]+$`)
	for _, args := range [][]string{{"dlq", "list"}, {"dlq", "show", "--all"}, {"dlq", "replay", "--all", "--dry-run"}, {"explain", odd}} {
		for _, stdout := range []string{sh.ok(args...), sh.ok(append(args, "--json")...)} {
			assert.Regexp(t, printable, stdout)
			assert.Contains(t, stdout, "[2J")
		}
	}
	assert.Regexp(t, printable, sh.fails("unknown flag", "--"+odd))
	exact := base64.StdEncoding.EncodeToString([]byte(odd))
	assert.Subset(t, sh.json("dlq", "show", "--all")[0], object{"key_base64": exact, "body_base64": exact})
}

func TestAReplayThatIsKilledAndRunAgainDoublesNothing(t *testing.T) {
	onEachBroker(t, func(t *testing.T, b broker) {
		const count = 2500
		padding := consumer.HeaderField{Name: "Padding", Value: strings.Repeat("x", 7000)} // for more than one batch
		v := startService(t, b, "memory:", succeed)
		sh := bury(t, b, v.name, count, func(_ int, l *consumer.Letter) { l.Message.Headers = append(l.Message.Headers, padding) })

		// It stalls on the unread pipe after its first batch, so the kill always interrupts it.
		replay := sh.command("dlq", "replay", "--all", "--json")
		stdout, err := replay.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, replay.Start())
		require.True(t, bufio.NewScanner(stdout).Scan())
		require.NoError(t, replay.Process.Kill())
		require.Error(t, replay.Wait())

		rest := sh.column("key", "dlq", "replay", "--all")
		require.NotEmpty(t, rest)
		assert.Len(t, v.awaitEffect(rest[len(rest)-1]), count)
		assert.Empty(t, sh.json("dlq", "list"))
	})
}
