package main_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

func TestAReplaySendsInTheOrderOfPositionsWithinItsLimitAndRate(t *testing.T) {
	onEachBroker(t, func(t *testing.T, b broker) {
		v := startService(t, b, "memory:", succeed)
		sh := bury(t, b, v.name, 6, func(n int, l *consumer.Letter) {
			l.Message.Position.Offset, l.Message.RecordKey = int64(10-n), []byte("one lane")
		})
		sh.fails("give 1 or more", "dlq", "replay", "--all", "--limit", "0")
		for _, rate := range []string{"0", "-1", "NaN", "Inf"} {
			sh.fails("letters a second", "dlq", "replay", "--all", "--rate", rate)
		}
		assert.Equal(t, []string{"k5", "k4"}, sh.column("key", "dlq", "replay", "--all", "--limit", "2"))

		began := time.Now()
		assert.Contains(t, sh.ok("dlq", "replay", "--all", "--rate", "5"), "replayed 4 dead letters")
		assert.GreaterOrEqual(t, time.Since(began), 600*time.Millisecond, "which no slow machine can fail")
		assert.Equal(t, []string{"k5", "k4", "k3", "k2", "k1", "k0"}, v.awaitEffect("k0"))
	})
}

func TestLettersTooLargeToHoldAreStillReplayedInOrder(t *testing.T) {
	t.Parallel()
	const count = 60
	var want []string
	for n := range count {
		want = append(want, fmt.Sprint("k", count-1-n))
	}
	sh := bury(t, newNATS(t), testenv.Name(t), count, func(n int, l *consumer.Letter) {
		l.Message.Position.Offset, l.Message.Body = int64(count-n), []byte(strings.Repeat("x", 600_000))
	})
	assert.Equal(t, want, sh.column("key", "dlq", "replay", "--all", "--dry-run"))
}

func TestALanesLettersStayUntilTheConsumerHasRunThem(t *testing.T) {
	onEachBroker(t, func(t *testing.T, b broker) {
		sh := bury(t, b, testenv.Name(t), 3, func(n int, l *consumer.Letter) {
			if n > 0 {
				l.Lane, l.Reason = "0a1b", consumer.ReasonParked
			}
		})
		assert.Equal(t, []string{"k1", "k2"}, sh.column("key", "dlq", "list", "--lane", "0a1b"))
		_, stderr, err := sh.run("dlq", "replay", "--all")
		assert.NoError(t, err)
		assert.Contains(t, stderr, "the release of 1 closed lane")
		assert.Equal(t, []string{"0a1b", "0a1b"}, sh.column("lane", "dlq", "list"))
	})
}
