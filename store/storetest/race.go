package storetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

var raceCases = []contractCase{
	{name: "one of many copies acquires the key", run: oneCopyAcquires},
	{name: "racing claims, commits, releases and lapses are linearizable", run: racesAreLinearizable},
}

func oneCopyAcquires(f fixture) {
	instances := []instance{f.instance(), f.instance(), f.instance()}
	var acquired [20]atomic.Int32
	var wg sync.WaitGroup
	for key := range acquired {
		req := freshRequest()
		for _, in := range slices.Repeat(instances, 3) {
			wg.Go(func() {
				answer, err := in.Claim(f.Context(), req)
				if assert.NoError(f, err) && answer.Status != store.Busy {
					assert.Equal(f, store.Acquired, answer.Status)
					acquired[key].Add(1)
				}
			})
		}
	}
	wg.Wait()
	for key := range acquired {
		assert.EqualValues(f, 1, acquired[key].Load())
	}
}

func racesAreLinearizable(f fixture) {
	const racerCount, keyCount = 4, 24
	racers, start := make([]racer, racerCount), time.Now()
	for i := range racers {
		racers[i] = racer{instance: f.instance(), start: start, dice: rand.New(rand.NewPCG(1, uint64(i)))}
	}
	takeovers := 0
	for key := 0; key < keyCount || takeovers == 0; key++ {
		require.Less(f, key, 10*keyCount, "no claim ever lapsed")
		req := freshRequest()
		var wg sync.WaitGroup
		for i := range racers {
			wg.Go(func() { assert.NoError(f, racers[i].race(req)) })
		}
		wg.Wait()
		require.False(f, f.Failed())

		var history []porcupine.Operation
		for i := range racers {
			history, takeovers = append(history, racers[i].history...), takeovers+racers[i].takeovers
		}
		require.Equal(f, porcupine.Ok, porcupine.CheckOperationsTimeout(keyModel, history, waitLimit), "%+v", history)
	}
}

// A racer claims one key until it is done, and notes each call that it makes.
type racer struct {
	instance
	start time.Time
	dice  *rand.Rand

	history   []porcupine.Operation
	takeovers int
}

const raceLease = 2 * store.MinLease

func (r *racer) race(req store.Request) error {
	r.history, r.takeovers = nil, 0
	for begun := time.Now(); time.Since(begun) < waitLimit; {
		req.Lease = []time.Duration{raceLease, longLease}[r.dice.IntN(2)]
		s, called := step{verb: verbClaim, holder: store.NewKey()}, time.Since(r.start)
		answer, err := r.Claim(r.f.Context(), req)
		if err != nil {
			return err
		}
		s.lapses, s.status, s.result = called+req.Lease, answer.Status, string(answer.Result)

		switch answer.Status {
		case store.Acquired:
			s.fence = answer.Claim.Fence()
			r.note(s, called)
			if err := r.hold(answer.Claim, s.holder, req.Lease); err != nil {
				return err
			}
		case store.Busy:
			// A wait that fits neither lease comes from a lock, and says nothing of the state.
			if answer.Wait <= raceLease || answer.Wait > longLease/2 {
				r.note(s, called)
			}
			time.Sleep(raceLease / 5)
		default:
			r.note(s, called)
			return nil
		}
	}
	return fmt.Errorf("the key wasn't done after %v", waitLimit)
}

// hold stalls on a short lease, perhaps past its end, and then commits or releases.
func (r *racer) hold(claim *store.Claim, holder string, lease time.Duration) error {
	if claim.Reclaimed() {
		r.takeovers++
	}
	if lease == raceLease {
		r.link.set(loseRequest)
		time.Sleep(time.Duration(r.dice.Int64N(int64(3 * raceLease))))
		r.link.restore()
	}

	s, called := step{verb: verbRelease, holder: holder}, time.Since(r.start)
	var err error
	if r.dice.IntN(3) > 0 {
		err = r.Release(r.f.Context(), claim, "failed")
	} else {
		var answer store.Answer
		answer, err = r.Commit(r.f.Context(), claim, []byte(holder))
		s.verb, s.status, s.result = verbCommit, answer.Status, string(answer.Result)
		if errors.Is(err, store.ErrLeaseLost) {
			s.status, err = store.Busy, nil
		}
	}
	r.note(s, called)
	return err
}

func (r *racer) note(s step, called time.Duration) {
	s.returned = time.Since(r.start)
	r.history = append(r.history, porcupine.Operation{Input: s, Call: int64(called), Return: int64(s.returned)})
}
