package consumer_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/store"
)

var errKilled = errors.New("the process is dead")

// A member is one instance's connection to the broker. It gets messages while it is the
// owner, its calls take time, and once it is dead they have no effect.
type member struct {
	consumer.Feed
	*instance
	owner *atomic.Pointer[member]
	dead  atomic.Bool
}

func (m *member) lag() error {
	if time.Sleep(rand.N(40 * time.Millisecond)); m.dead.Load() {
		return errKilled
	}
	return nil
}

func (m *member) Open(ctx context.Context, sub consumer.Subscription) (_ consumer.Feed, err error) {
	m.Feed, err = m.rig.broker.Open(ctx, sub)
	return m, err
}

func (m *member) Run(ctx context.Context, in consumer.Intake) error {
	var owning sync.WaitGroup
	defer owning.Wait()
	var letGo context.CancelFunc
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if owns := m.owner.Load() == m; owns && letGo == nil {
			owned, cancel := context.WithCancel(ctx)
			letGo = cancel
			owning.Go(func() { _ = m.Feed.Run(owned, memberIntake{in, m, owned}) }) // It has no error to give.
		} else if !owns && letGo != nil {
			letGo()
			letGo = nil
		}
	}
	return nil
}

func (m *member) Put(ctx context.Context, l *consumer.Letter) error {
	if err := m.lag(); err != nil {
		return err
	}
	return m.Feed.Put(ctx, l)
}

func (m *member) DeadLetters(ctx context.Context, name string) (_ consumer.DeadLetters, err error) {
	letters, err := m.rig.broker.DeadLetters(ctx, name)
	return memberLetters{letters, m}, err
}

type memberLetters struct {
	consumer.DeadLetters
	member *member
}

func (ls memberLetters) List(ctx context.Context) iter.Seq2[*consumer.Letter, error] {
	return func(yield func(*consumer.Letter, error) bool) {
		_ = ls.member.lag() // The dead may read.
		ls.DeadLetters.List(ctx)(yield)
		_ = ls.member.lag()
	}
}

func (ls memberLetters) Discard(ctx context.Context, letters []*consumer.Letter) error {
	if err := ls.member.lag(); err != nil {
		return err
	}
	return ls.DeadLetters.Discard(ctx, letters)
}

type memberIntake struct {
	consumer.Intake
	member *member
	owned  context.Context
}

func (in memberIntake) Assign() consumer.Partition { return memberPartition{in.Intake.Assign(), in} }

type memberPartition struct {
	consumer.Partition
	intake memberIntake
}

func (p memberPartition) Drain() { p.Release() }

func (p memberPartition) Deliver(m consumer.Message, receipt consumer.Receipt) {
	p.Partition.Deliver(m, memberReceipt{receipt, p.intake})
}

// A memberReceipt counts only while its member is the owner, as a Kafka commit does.
type memberReceipt struct {
	consumer.Receipt
	intake memberIntake
}

func (r memberReceipt) Ack() {
	if m := r.intake.member; m.owner.Load() == m && r.intake.owned.Err() == nil && !m.dead.Load() {
		r.Receipt.Ack()
	}
}

// A fleet is two instances, one of which has the messages.
type fleet struct {
	*rig
	bank    *bank
	db      *fakeDB // nil under a lease
	members [2]*member
	owner   atomic.Pointer[member]
}

func (f *fleet) start(n int) {
	m := &member{instance: f.instance(), owner: &f.owner}
	cfg := consumer.Config{Name: "billing", Park: true, Lease: 3 * time.Second, MaxInFlight: 32, MaxBytes: 32 << 10, ShutdownTimeout: time.Second}
	var handler consumer.Handler
	if f.db != nil {
		cfg.Batch = 8
		handler = consumer.Tx(f.db.attach(m.instance), func(_ context.Context, tx *fakeTx, msg *consumer.Message) error {
			tx.insert(msg.Key)
			return errors.Join(f.bank.check(msg), m.lag())
		})
	} else {
		m.link.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
			if err := m.lag(); err != nil {
				return nil, err
			}
			return next(ctx, writes)
		})
		handler = consumer.Lease(m.store, func(ctx context.Context, msg *consumer.Message) error {
			if err := m.lag(); err != nil {
				return err
			}
			return f.bank.handle(ctx, msg)
		})
	}
	ctx, cancel := context.WithCancel(f.t.Context())
	go func() {
		defer close(m.ended)
		if err := consumer.Run(ctx, cfg, m, handler); err != nil && !m.dead.Load() {
			f.t.Error(err)
		}
	}()
	m.stop = func() error { cancel(); return nil }
	f.t.Cleanup(func() { <-m.ended })
	f.members[n] = m
}

func (f *fleet) kill(n int) {
	m := f.members[n]
	m.dead.Store(true)
	m.link.Down.Store(true)
	_ = m.stop()
	if f.start(n); f.owner.Load() == m {
		f.owner.Store(f.members[1-n])
	}
}

// booked returns the effects. Under a lease, a kill between an effect and its commit repeats it at once.
func (f *fleet) booked(lane string) []string {
	all := f.bank.list()
	if f.db != nil {
		all = f.db.rows()
	}
	inLane := slices.DeleteFunc(all, func(key string) bool { return key[:1] != lane })
	if f.db == nil {
		return slices.Compact(inLane)
	}
	return inLane
}

var parkSeeds = flag.Uint64("park-seeds", 16, "how many histories of parked lanes to play")

func TestParkedLanesRunOnceAndInOrderWhateverHappens(t *testing.T) {
	for seed := range *parkSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			bubble(t, func(t *testing.T, r *rig) { playParking(t, r, seed) })
		})
	}
}

func playParking(t *testing.T, r *rig, seed uint64) {
	random, f := rand.New(rand.NewPCG(seed, 0)), &fleet{rig: r, bank: bankRefusing()}
	if seed%2 == 1 {
		f.db = r.database()
	}
	f.start(0)
	f.start(1)
	f.owner.Store(f.members[0])

	sent, discarded := map[string][]string{}, map[string]bool{}
	for range 80 {
		letters := r.broker.Letters()
		failed := slices.DeleteFunc(slices.Clone(letters), func(l *consumer.Letter) bool { return l.Reason == consumer.ReasonParked })
		switch action := random.IntN(20); {
		case action < 8:
			lane := string(rune('a' + random.IntN(3)))
			for _, key := range numbered(lane, len(sent[lane]), len(sent[lane])+1+random.IntN(12)) {
				if random.IntN(20) == 0 {
					f.bank.refused.Store(key, true)
				}
				sent[lane] = append(sent[lane], key)
				r.publish(key)
			}
		case action < 10:
			f.kill(random.IntN(2))
		case action < 13:
			f.owner.Store(f.members[random.IntN(2)])
		case action < 16 && len(failed) > 0: // Mend one, and replay some letters in any order.
			f.bank.refused.Delete(failed[random.IntN(len(failed))].Message.Key)
			for _, i := range random.Perm(len(letters))[:1+random.IntN(len(letters))] {
				r.broker.Replay(letters[i])
			}
		case action < 19 && len(failed) > 0:
			l := failed[random.IntN(len(failed))]
			f.bank.refused.Delete(l.Message.Key)
			r.broker.Replay(l)
		case len(failed) > 0:
			l := failed[random.IntN(len(failed))]
			discarded[l.Message.Key] = true
			r.broker.Discard(l)
		}
		time.Sleep(time.Duration(random.IntN(1<<(5+random.IntN(7)))) * time.Millisecond)
	}

	f.bank.refused.Clear()
	r.settle()
	time.Sleep(10 * time.Second)
	for _, l := range r.broker.Letters() {
		r.broker.Replay(l)
	}
	r.settle()
	for waited := 0; r.closedLanes() > 0; waited++ {
		require.Less(t, waited, 120, "lanes stay closed, with these letters: %v", r.letters())
		time.Sleep(time.Second)
	}
	require.Empty(t, r.letters())
	for lane, keys := range sent {
		// A letter that was discarded during its replay may have run, in its place.
		booked := f.booked(lane)
		require.Equal(t, slices.DeleteFunc(keys, func(key string) bool { return discarded[key] && !slices.Contains(booked, key) }), booked)
	}
}
