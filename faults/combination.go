package main

import (
	"fmt"
	"slices"
)

// A combination is one way to deploy a consumer, and the trouble that it meets.
type combination struct {
	Broker   brokerKind
	Store    storeKind
	Mode     mode
	Scenario scenario
}

type (
	brokerKind string
	storeKind  string
	mode       string
	scenario   string
)

const (
	onKafka brokerKind = "kafka"
	onNATS  brokerKind = "nats"

	inPostgres storeKind = "postgres"
	inRedis    storeKind = "redis"
	inNATSKV   storeKind = "natskv"
	inSQLite   storeKind = "sqlite"
)

const (
	modeLease     mode = "lease"
	modeTx        mode = "tx"
	modeSQL       mode = "tx-sql" // through database/sql
	modeShared    mode = "tx-shared"
	modeBatch     mode = "tx-batch"
	modeMixed     mode = "mixed" // each new instance takes the other of lease and tx
	modeWatermill mode = "watermill"
	modeChain     mode = "chain" // a producer and two consumers, joined by outboxes

	// The controls are hand-written patterns with known holes.
	modeMarkFirst    mode = "mark-before-handling"
	modeCheckFirst   mode = "check-then-insert"
	modePublishAfter mode = "publish-after-commit"
)

const (
	everything scenario = ""
	// graceful has instances join and leave, and nothing else, so nothing may repeat.
	graceful scenario = "graceful"
	// twoAttempts has healthy handlers, so a dead letter means that a fault spent attempts.
	twoAttempts scenario = "two-attempts"
	// poisoned has a payment in each round that kills its process.
	poisoned scenario = "poison"

	// These are for JetStream. In the others, one instance owns one durable on one server.
	unordered      scenario = "unordered"
	sharded        scenario = "shards"
	cluster        scenario = "cluster"
	shardedCluster scenario = "cluster-shards"
)

var combinations = []combination{
	{onKafka, inPostgres, modeLease, everything},
	{onKafka, inPostgres, modeTx, everything},
	{onKafka, inPostgres, modeShared, everything},
	{onKafka, inPostgres, modeBatch, everything},
	{onKafka, inPostgres, modeTx, twoAttempts},
	{onKafka, inRedis, modeLease, everything},
	{onKafka, inSQLite, modeShared, everything},
	{onNATS, inPostgres, modeLease, everything},
	{onNATS, inPostgres, modeSQL, everything},
	{onNATS, inPostgres, modeShared, everything},
	{onNATS, inPostgres, modeBatch, everything},
	{onNATS, inPostgres, modeTx, twoAttempts},
	{onNATS, inPostgres, modeWatermill, everything},
	{onNATS, inRedis, modeLease, everything},
	{onNATS, inNATSKV, modeLease, everything},
	{onNATS, inSQLite, modeLease, everything},
	{onNATS, inSQLite, modeTx, everything},
	{onNATS, inPostgres, modeLease, poisoned},
	{onNATS, inPostgres, modeTx, unordered},
	{onNATS, inPostgres, modeLease, sharded},
	{onNATS, inPostgres, modeTx, cluster},
	{onNATS, inPostgres, modeShared, shardedCluster},
	{onKafka, inPostgres, modeChain, everything},
	{onNATS, inPostgres, modeChain, everything},
	{onNATS, inSQLite, modeChain, everything},
	{onKafka, inPostgres, modeMixed, graceful},
	{onNATS, inPostgres, modeMixed, graceful},
	{onNATS, inPostgres, modeLease, graceful},
	{onNATS, inPostgres, modeMarkFirst, everything},
	{onNATS, inPostgres, modeCheckFirst, everything},
	{onNATS, inPostgres, modePublishAfter, everything},
}

func (c combination) String() string {
	name := fmt.Sprintf("%s/%s/%s", c.Broker, c.Store, c.Mode)
	if c.Scenario != everything {
		name += "/" + string(c.Scenario)
	}
	return name
}

// ordered reports whether each account's payments must run in order.
func (c combination) ordered() bool {
	return c.Mode != modeWatermill && c.Mode.hole() == "" && c.Scenario != unordered
}

func (c combination) onCluster() bool { return c.Scenario == cluster || c.Scenario == shardedCluster }

// shards is more than there are instances, and no multiple of that.
func (c combination) shards() int {
	if c.Scenario == sharded || c.Scenario == shardedCluster {
		return fleetSize + 1
	}
	return 0
}

// hole is the promise that a control is known to break, and "" for semel.
func (m mode) hole() promise {
	return map[mode]promise{modeMarkFirst: nothingLost, modeCheckFirst: nothingDoubled, modePublishAfter: nothingLost}[m]
}

func (m mode) chained() bool { return m == modeChain || m == modePublishAfter }

// ledgerInStore reports whether the handler writes to the store's own database. Otherwise it
// writes to a server that no fault touches, as it would call another company's API.
func (m mode) ledgerInStore() bool { return m != modeLease && m != modeWatermill }

// traits are those of each round's payments, beside the lingering ones.
func (c combination) traits() []trait {
	switch c.Scenario {
	case twoAttempts:
		return nil
	case poisoned:
		return []trait{poison}
	default:
		return []trait{fails, fails, fails, fails, panics, panics, hangs, refused, broken}
	}
}

// faults are the kinds of fault that the combination meets.
func (c combination) faults() []faultKind {
	kinds := []faultKind{restart, leave, join}
	if c.Broker == onNATS && c.ordered() {
		kinds[0] = deploy
	}
	if c.Scenario == graceful || c.Scenario == poisoned {
		return kinds
	}
	if c.onCluster() {
		return append(kinds, kill, kill, freeze, storeCut, storeDrop, brokerCut, brokerDrop, brokerRestart, brokerFreeze, leaderChange, leaderChange)
	}
	kinds = append(kinds, kill, kill, freeze, brokerRestart, brokerCut, brokerSlow, brokerDrop)
	if c.Store == inSQLite {
		return kinds // it has no server and no connection
	}
	return slices.Concat(kinds, []faultKind{storeCrash, storeCut, storeSlow, storeDrop})
}
