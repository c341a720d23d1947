package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	becomeWorkerIfAsked()
	m.Run()
}

// TestThePromisesHoldUnderFaultsAndTheControlsAreCaught is the short run. Kafka is the shared
// broker here, so its crashes and cuts are left to `make faults`.
func TestThePromisesHoldUnderFaultsAndTheControlsAreCaught(t *testing.T) {
	testenv.RequireServers(t)
	t.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0") // or an instance that is killed hides its race
	at := site{postgres: testenv.Postgres(t), kafka: testenv.Kafka(t)}
	short := func(c combination, rounds ...[]faultKind) plan { return plan{c, 250 * len(rounds), rounds} }
	type round = []faultKind
	plans := []plan{
		short(combination{onNATS, inPostgres, modeLease, poisoned}, round{restart}),
		short(combination{onKafka, inPostgres, modeTx, twoAttempts}, round{kill, storeDrop}, round{freeze, storeCrash}),
		short(combination{onNATS, inPostgres, modeShared, twoAttempts}, round{freeze, storeDrop}, round{kill, storeCrash}),
		short(combination{onKafka, inRedis, modeLease, everything}, round{kill, join}, round{freeze, storeCrash}),
		short(combination{onNATS, inPostgres, modeLease, everything}, round{kill, storeCrash}),
		short(combination{onNATS, inNATSKV, modeLease, everything}, round{storeDrop, brokerRestart}),
		short(combination{onNATS, inSQLite, modeBatch, everything}, round{kill, brokerDrop}),
		short(combination{onNATS, inPostgres, modeTx, shardedCluster}, round{kill, leaderChange}, round{deploy}),
		short(combination{onNATS, inPostgres, modeWatermill, everything}, round{kill, storeCut}),
		short(combination{onKafka, inPostgres, modeChain, everything}, round{kill, storeCrash}),
		short(combination{onNATS, inPostgres, modeChain, everything}, round{freeze, brokerDrop}),
		short(combination{onNATS, inPostgres, modePublishAfter, everything}, round{kill}),
		short(combination{onKafka, inPostgres, modeMixed, graceful}, round{restart, leave}),
		short(combination{onNATS, inPostgres, modeMarkFirst, everything}, round{restart}),
		short(combination{onNATS, inPostgres, modeCheckFirst, everything}, round{restart}),
	}

	const seed, atOnce = 1, 4
	results := runTrials(t.Context(), plans, seed, at, atOnce, t.Output())
	var table strings.Builder
	writeTable(&table, results)
	t.Log("\n" + table.String())
	for _, r := range results {
		if !r.passed() {
			t.Error(r.failure())
		}
	}
}

func TestASeedFixesTheSchedule(t *testing.T) {
	first, _ := choosePlans("", 7, false)
	again, _ := choosePlans("", 7, false)
	other, _ := choosePlans("", 8, false)
	assert.Equal(t, first, again)
	assert.NotEqual(t, first, other)
}

func TestTheDefaultRunDealsEveryKindOfFault(t *testing.T) {
	plans, _ := choosePlans("^kafka/postgres/lease$", 7, false)
	assert.ElementsMatch(t, plans[0].faults(), slices.Concat(plans[0].rounds...))
}

func TestTheLongRunHasAMillionMessagesAndFiveHundredFaults(t *testing.T) {
	plans, _ := choosePlans("", 7, true)
	var payments, faults int
	for _, p := range plans {
		if p.Mode.hole() == "" {
			payments, faults = payments+p.payments, faults+len(slices.Concat(p.rounds...))
		}
	}
	assert.GreaterOrEqual(t, payments, 1_000_000)
	assert.GreaterOrEqual(t, faults, 500)
}
