package main

import (
	"hash/fnv"
	"math/rand/v2"
	"time"
)

// lease is short, so that a fault of a few seconds outlasts it.
const lease = 2 * time.Second

type faultKind string

const (
	kill          faultKind = "kill -9"
	freeze        faultKind = "freeze"
	restart       faultKind = "SIGTERM"
	deploy        faultKind = "rolling deploy"
	leave         faultKind = "leave"
	join          faultKind = "join"
	storeCrash    faultKind = "store crash"
	storeCut      faultKind = "store cut"
	storeSlow     faultKind = "store slow"
	storeDrop     faultKind = "store replies dropped"
	brokerRestart faultKind = "broker crash"
	brokerFreeze  faultKind = "broker node freezes"
	leaderChange  faultKind = "leader change"
	brokerCut     faultKind = "broker cut"
	brokerSlow    faultKind = "broker slow"
	brokerDrop    faultKind = "broker replies dropped"
)

// A plan is a combination, and how much to put it through.
type plan struct {
	combination
	payments int
	// rounds lists the faults that strike together. Each round sends its share of the
	// payments, and ends when the broker's backlog is empty.
	rounds [][]faultKind
}

// random returns the combination's own sequence for a purpose, so that it can be run alone.
func (c combination) random(seed uint64, purpose string) *rand.Rand {
	name := fnv.New64a()
	name.Write([]byte(c.String() + purpose))
	return rand.New(rand.NewPCG(seed, name.Sum64()))
}

// newPlan deals the faults from a shuffled deck, so each kind comes up before any repeats.
func newPlan(c combination, seed uint64, payments, faults int) plan {
	if c.Mode.hole() != "" || c.Scenario == poisoned {
		// A control shows its hole at once, and each poison costs five leases.
		payments, faults = payments/4, faults/4
	}
	random := c.random(seed, "plan")
	p := plan{combination: c, payments: payments}
	var deck []faultKind
	for range faults {
		if len(deck) == 0 {
			deck = c.faults()
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		last := len(p.rounds) - 1
		if last >= 0 && len(p.rounds[last]) == 1 && canPair(p.rounds[last][0], deck[0]) && random.IntN(3) > 0 {
			p.rounds[last] = append(p.rounds[last], deck[0])
		} else {
			p.rounds = append(p.rounds, []faultKind{deck[0]})
		}
		deck = deck[1:]
	}
	return p
}

// canPair keeps apart faults that would act on one process, or leave a cluster with no leader to ask for.
func canPair(a, b faultKind) bool {
	onLeader := func(kind faultKind) bool { return kind == brokerRestart || kind == leaderChange }
	alone := func(kind faultKind) bool { return kind == deploy || kind == brokerFreeze }
	return a != b && !alone(a) && !alone(b) && (!onLeader(a) || !onLeader(b))
}

// between returns a duration from lo up to hi.
func between(random *rand.Rand, lo, hi time.Duration) time.Duration {
	return lo + time.Duration(random.Int64N(int64(hi-lo)))
}
