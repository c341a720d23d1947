package consumer_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/engine/park"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store/memory"
)

// A bank has a handler that refuses the keys it is told to, and books the others.
type bank struct {
	refused sync.Map
	// delay is how long a booking takes.
	delay time.Duration

	mu     sync.Mutex
	booked []string
}

func bankRefusing(keys ...string) *bank {
	b := &bank{}
	for _, key := range keys {
		b.refused.Store(key, true)
	}
	return b
}

func (b *bank) check(m *consumer.Message) error {
	if _, refused := b.refused.Load(m.Key); refused {
		return retry.Permanent(errPassing)
	}
	time.Sleep(b.delay)
	return nil
}

func (b *bank) handle(_ context.Context, m *consumer.Message) error {
	err := b.check(m)
	if err == nil {
		b.book(m.Key)
	}
	return err
}

func (b *bank) book(key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.booked = append(b.booked, key)
}

func (b *bank) list() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.booked)
}

// publish sends messages whose lane is their key's first letter.
func (r *rig) publish(keys ...string) {
	for _, key := range keys {
		r.broker.Publish(msg(key, key[:1]))
	}
}

func numbered(prefix string, from, to int) (keys []string) {
	for n := from; n < to; n++ {
		keys = append(keys, fmt.Sprint(prefix, n))
	}
	return keys
}

// letters describes the waiting letters, in the order of their positions.
func (r *rig) letters() (described []string) {
	letters := r.broker.Letters()
	slices.SortStableFunc(letters, func(a, b *consumer.Letter) int { return int(a.Message.Position.Offset - b.Message.Position.Offset) })
	for _, l := range letters {
		described = append(described, l.Message.Key+" "+string(l.Reason))
	}
	return slices.Compact(described)
}

func (r *rig) letter(key string) *consumer.Letter {
	letters := r.broker.Letters()
	return new(*letters[slices.IndexFunc(letters, func(l *consumer.Letter) bool { return l.Message.Key == key })])
}

func (r *rig) closedLanes() int {
	n, err := park.CountClosed(r.t.Context(), r.instance().store, "billing")
	require.NoError(r.t, err)
	return n
}

// rest gives whatever is going to happen the time for it.
func (r *rig) rest() {
	r.settle()
	time.Sleep(time.Minute)
}

var parking = consumer.Config{Park: true}

func TestParkHoldsALaneBehindItsLetterUntilOneReplay(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		b := bankRefusing("a2")
		r.lease(parking, func(ctx context.Context, m *consumer.Message) error {
			assert.Equal(t, m.Key == "a2" && m.Replays == 1, m.Reclaimed, "a parked message has not run before")
			return b.handle(ctx, m)
		})
		r.publish("a1", "a2", "a3", "a1", "a4", "a3")
		r.rest()
		r.publish("b1")
		r.rest()
		assert.Equal(t, []string{"a1", "b1"}, b.list())
		assert.Equal(t, []string{"a2 permanent", "a3 parked", "a4 parked", "a3 parked"}, r.letters())
		assert.Equal(t, 1, r.closedLanes())

		b.refused.Clear()
		r.broker.Replay(r.letter("a4"))
		r.rest()
		assert.Len(t, b.list(), 2, "nothing runs ahead of a failed letter")
		assert.Contains(t, r.log.String(), "stays closed until this letter is replayed or discarded")

		r.broker.Replay(r.letter("a2"))
		r.rest()
		r.publish("a5")
		r.settle()
		assert.Equal(t, []string{"a1", "b1", "a2", "a3", "a4", "a5"}, b.list())
		assert.Empty(t, r.letters())
		assert.Zero(t, r.closedLanes())
	})
}

func TestAFailureDuringTheReleaseClosesTheLaneAgain(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		b := bankRefusing("a1", "a3")
		r.lease(parking, b.handle)
		r.publish("a1", "a2", "a3", "a4")
		r.rest()
		b.refused.Delete("a1")
		r.broker.Replay(r.letter("a1"))
		r.rest()
		r.publish("a5")
		r.rest()
		assert.Equal(t, []string{"a1", "a2"}, b.list())
		assert.Equal(t, []string{"a3 permanent", "a4 parked", "a5 parked"}, r.letters())

		rekeyed := r.letter("a3")
		rekeyed.Rekey("other")
		r.broker.Replay(rekeyed)
		r.rest()
		assert.Equal(t, []string{"a1", "a2", "other", "a4", "a5"}, b.list())
	})
}

func TestDiscardingTheFirstLetterLetsTheRestRun(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		b := bankRefusing("a1")
		r.lease(parking, b.handle)
		r.publish("a1", "a2", "a3")
		r.rest()
		r.broker.Discard(r.letter("a1"))
		r.rest()
		r.broker.Rewind()
		r.rest()
		assert.Equal(t, []string{"a2", "a3"}, b.list())
		assert.Empty(t, r.letters())
		assert.Zero(t, r.closedLanes())
	})
}

func TestDiscardingEveryLetterSlowlyRunsNone(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		b, keys := bankRefusing("a0"), numbered("a", 0, 20)
		r.lease(parking, b.handle)
		r.publish(keys...)
		r.rest()
		for _, key := range keys {
			r.broker.Discard(r.letter(key))
			time.Sleep(3 * time.Second)
		}
		r.rest()
		r.broker.Rewind()
		r.publish("a20")
		r.rest()
		assert.Equal(t, []string{"a20"}, b.list())
	})
}

func TestAMismatchOrAMissingKeyClosesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		b, other := bankRefusing(), msg("a1", "a")
		other.Body = []byte("{}")
		r.lease(consumer.Config{Park: true, Key: consumer.Header("Idempotency-Key")}, b.handle)
		r.broker.Publish(msg("a1", "a"), other, msg("", "a"), msg("a2", "a"))
		r.rest()
		assert.Equal(t, []string{"a1", "a2"}, b.list())
		assert.Equal(t, []string{"a1 mismatch", " no_key"}, r.letters())
		assert.Zero(t, r.closedLanes())
	})
}

func TestParkedLettersStillRunInOrderOnceParkIsOff(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		b := bankRefusing("a1", "a3")
		first := r.lease(parking, b.handle)
		r.publish("a1", "a2", "a3", "a4")
		r.rest()
		require.NoError(t, first.stop())
		r.lease(consumer.Config{}, b.handle)
		b.refused.Delete("a1")
		r.broker.Replay(r.letter("a1"))
		r.rest()
		assert.Equal(t, []string{"a1", "a2", "a4"}, b.list())
		assert.Equal(t, []string{"a3 permanent"}, r.letters())
		assert.Empty(t, r.letter("a3").Lane)
		assert.Zero(t, r.closedLanes())
	})
}

func TestALaneIsReleasedEvenIfTheStoreHasLostItsState(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		b := bankRefusing("a1")
		first := r.lease(parking, b.handle)
		r.publish("a1", "a2", "a3")
		r.rest()
		require.NoError(t, first.stop())
		r.records = memory.NewDriver()
		r.lease(parking, b.handle)
		b.refused.Clear()
		r.broker.Replay(r.letter("a1"))
		r.rest()
		assert.Equal(t, []string{"a1", "a2", "a3"}, b.list())
	})
}

func TestABusyLaneOpensWithinItsMemoryAndDelaysNoOther(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		b := bankRefusing("a0")
		b.delay = 5 * time.Millisecond
		var slowest atomic.Int64
		r.lease(consumer.Config{Park: true, MaxInFlight: 64, MaxBytes: 256 << 10}, func(ctx context.Context, m *consumer.Message) error {
			if m.Key[0] == 'b' {
				slowest.Store(max(slowest.Load(), int64(time.Since(m.Position.Time))))
				return nil
			}
			return b.handle(ctx, m)
		})
		r.publish(numbered("a", 0, 1000)...)
		r.publish("b")
		r.rest()
		b.refused.Clear()
		r.broker.Replay(r.letter("a0"))
		n := 1000
		for ; r.closedLanes() > 0; n += 10 {
			require.Less(t, n, 10_000, "the lane never opened")
			r.publish(append(numbered("a", n, n+10), fmt.Sprint("b", n))...)
			time.Sleep(100 * time.Millisecond)
		}
		r.rest()
		assert.Equal(t, numbered("a", 0, n), b.list())
		assert.Less(t, time.Duration(slowest.Load()), 3*time.Second)
	})
}

func TestPastTheLimitAFailedMessageWaitsInItsLane(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var health consumer.Health
		lanes := numbered("", 0, park.MaxClosed+1)
		b := bankRefusing(lanes...)
		r.lease(consumer.Config{Park: true, Health: &health}, b.handle)
		for _, lane := range lanes[1:] {
			r.broker.Publish(msg(lane, lane))
		}
		r.settle()
		r.broker.Publish(msg("0", "0"), msg("behind", "0"), msg("free", "free"))
		time.Sleep(5 * time.Second)
		assert.Equal(t, 2, r.broker.Pending())
		assert.ErrorContains(t, health.Err(), "the limit is 1000")

		b.refused.Delete("1")
		r.broker.Replay(r.letter("1"))
		r.settle()
		assert.Equal(t, []string{"free", "1"}, b.list())
		assert.Contains(t, r.letters(), "behind parked")
		assert.NoError(t, health.Err())
	})
}

// The second instance has the lane as open, and learns otherwise only from the letter's note.
func TestMeetingALetterStopsItsLaneInEveryMode(t *testing.T) {
	for _, batch := range []int{0, 1, 16} {
		t.Run(fmt.Sprint("batch ", batch), func(t *testing.T) {
			bubble(t, func(t *testing.T, r *rig) {
				b, db, late := bankRefusing("a1"), r.database(), &rig{t: t, broker: membroker.New(), records: r.records}
				i := late.instance()
				handler := consumer.Lease(i.store, b.handle)
				if batch > 0 {
					handler = consumer.Tx(db.attach(i), func(ctx context.Context, _ *fakeTx, m *consumer.Message) error { return b.handle(ctx, m) })
				}
				i.run(consumer.Config{Park: true, Batch: batch}, handler)
				late.publish("b1")
				late.settle()

				r.lease(parking, b.handle)
				r.publish("a1")
				r.settle()
				again := msg("a1", "a")
				again.Position = r.letter("a1").Message.Position
				late.broker.Publish(msg("a0", "a"), again, msg("a2", "a"), msg("a3", "a"))
				late.settle()
				assert.Subset(t, []string{"b1", "a0"}, b.list())
				assert.Subset(t, late.letters(), []string{"a2 parked", "a3 parked"})
			})
		})
	}
}

func TestParkIsRefusedWhereItCannotHold(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		handler := consumer.Lease(r.instance().store, bankRefusing().handle)
		run := func(cfg consumer.Config, source consumer.Source) error {
			cfg.Name, cfg.Park = "billing", true
			return consumer.Run(t.Context(), cfg, source, handler)
		}
		require.ErrorContains(t, run(consumer.Config{OrderBy: consumer.Unordered}, r.broker), "has no lanes")
		require.ErrorContains(t, run(consumer.Config{DeadLetter: consumer.Halt}, r.broker), "sends them elsewhere")
		require.ErrorContains(t, run(consumer.Config{}, struct{ consumer.Source }{r.broker}), "no DeadLetters method")
		r.broker.Publish(consumer.Message{Position: consumer.Position{Stream: "queue", ID: "x"}})
		require.ErrorContains(t, run(consumer.Config{}, r.broker), "order of their offsets")
	})
}

func TestAFailingKeyThatFillsTheWindowIsNamedWithItsCure(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.lease(consumer.Config{MaxInFlight: 64}, func(context.Context, *consumer.Message) error { return errPassing })
		r.publish(numbered("a", 0, 200)...)
		time.Sleep(30 * time.Second)
		var lines []string
		for line := range strings.Lines(r.log.String()) {
			if strings.Contains(line, "fills the window") {
				lines = append(lines, line)
			}
		}
		require.Len(t, lines, 1)
		assert.Contains(t, lines[0], "position=messages/0/0")
		assert.Contains(t, lines[0], "set Config.Park")
	})
}
