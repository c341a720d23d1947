package store_test

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

// keyModel is the table of states, written out for one key.
type keyModel struct {
	holder  *store.Claim
	lapsed  bool
	done    bool
	payload byte
	result  string
	// fence is the highest that any holder was given.
	fence uint64
	// open has the claims that are neither committed nor released, with their payloads.
	open []openClaim
}

type openClaim struct {
	*store.Claim
	payload byte
}

func (m *keyModel) heldByAnother(c *store.Claim) bool {
	return m.holder != nil && m.holder != c && !m.lapsed
}

func TestTheStateMachineAgreesWithItsModel(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			// The store's clock moves and the holders' doesn't, so leases lapse unrenewed.
			var elapsed atomic.Int64
			s := memory.New(memory.Options{Clock: func() time.Time { return time.Unix(0, elapsed.Load()) }})
			defer s.Close()
			random, m := rand.New(rand.NewPCG(seed, 0)), &keyModel{}
			for step := range 60 {
				at := fmt.Sprintf("seed %d, step %d", seed, step)
				switch move := random.IntN(10); {
				case move < 4:
					m.claim(t, s, byte(random.IntN(2)), at)
				case move < 6:
					elapsed.Add(int64(store.DefaultLease))
					m.lapsed = true
				case move < 7:
					m.forget(t, s, at)
				case len(m.open) > 0:
					m.use(t, s, random, at)
				}
			}
		})
	}
}

func (m *keyModel) claim(t *testing.T, s *store.Store, payload byte, at string) {
	req := request("k")
	req.Fingerprint = store.Fingerprint{Settings: 1, Sum: [32]byte{payload}}
	answer, err := s.Claim(t.Context(), req)
	require.NoError(t, err, at)
	switch {
	case m.done && m.payload == payload:
		require.Equal(t, store.Done, answer.Status, at)
		require.Equal(t, m.result, string(answer.Result), at)
	case m.done:
		require.Equal(t, store.Mismatch, answer.Status, at)
	case m.heldByAnother(nil):
		require.Equal(t, store.Busy, answer.Status, at)
		require.Equal(t, store.DefaultLease, answer.Wait, at)
	default:
		require.Equal(t, store.Acquired, answer.Status, at)
		require.True(t, answer.Reclaimed || m.holder == nil, at)
		require.Greater(t, answer.Claim.Fence(), m.fence, at)
		m.holder, m.lapsed, m.fence = answer.Claim, false, answer.Claim.Fence()
		m.open = append(m.open, openClaim{answer.Claim, payload})
	}
}

func (m *keyModel) forget(t *testing.T, s *store.Store, at string) {
	err := s.Forget(t.Context(), request("k").Scope.ID("k"))
	if m.heldByAnother(nil) {
		require.ErrorIs(t, err, store.ErrBusy, at)
		return
	}
	require.NoError(t, err, at)
	m.holder, m.done = nil, false
}

// use extends, releases or commits one of the open claims.
func (m *keyModel) use(t *testing.T, s *store.Store, random *rand.Rand, at string) {
	i := random.IntN(len(m.open))
	c := m.open[i]
	mine := m.holder == c.Claim
	switch random.IntN(3) {
	case 0:
		if err := s.Extend(t.Context(), c.Claim); mine {
			require.NoError(t, err, at)
			m.lapsed = false
		} else {
			require.ErrorIs(t, err, store.ErrLeaseLost, at)
		}
		return
	case 1:
		require.NoError(t, s.Release(t.Context(), c.Claim, "failed"), at)
		require.Equal(t, mine, c.Err() == nil, at)
		if mine {
			m.holder = nil
		}
	default:
		answer, err := s.Commit(t.Context(), c.Claim, []byte(at))
		if m.heldByAnother(c.Claim) {
			require.ErrorIs(t, err, store.ErrLeaseLost, at)
			break
		}
		require.NoError(t, err, at)
		if !m.done {
			m.holder, m.done, m.payload, m.result = nil, true, c.payload, at
		}
		if m.payload == c.payload {
			require.Equal(t, m.result, string(answer.Result), at)
		} else {
			require.Equal(t, store.Mismatch, answer.Status, at)
		}
	}
	m.open = append(m.open[:i], m.open[i+1:]...)
}
