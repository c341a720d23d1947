package main

import (
	"cmp"
	"time"
)

// A route is how messages reach the handler.
type route int

const (
	viaJetStream route = iota
	viaKafka
	viaDo
	// viaMiddleware calls Watermill middleware directly, and viaRouter through a Router.
	viaMiddleware
	viaRouter
	viaMarkCommand
	viaReplayCommand
)

type storeKind int

const (
	onPostgres storeKind = iota
	onRedis
	onNATSKV
	onSQLite
	onMemory
)

type mode int

const (
	underLease mode = iota
	inTx
	inSharedTx
	inTxBatch
)

// A job is what the handler does with a payment, besides counting it.
type job int

const (
	// addsRow inserts a ledger row in a transaction, and does nothing under a lease.
	addsRow job = iota
	// updatesAccount reads the row of its ordering key for update, changes it, and adds a ledger row.
	updatesAccount
	// updatesSharedRow changes one of a few rows that all ordering keys share, and adds a ledger row.
	updatesSharedRow
	// callsService posts the payment to an HTTP server in this process.
	callsService
)

// An inbox is the kind of hand-written transaction that the baseline makes.
type inbox int

const (
	onePerMessage inbox = iota
	batched
	// tuned is batched for keys that are UUIDs and rarely repeat, in a consumer with one instance.
	tuned
)

// These are semel's defaults, which a case that is alike on both sides gives to the baseline too.
const (
	usualConcurrency = 64
	usualConnections = 16
)

// sharedBatch is Config.Batch for inSharedTx, and the same as TxBatch's default.
const sharedBatch = 256

const usualBodySize = 250

// A setup is everything that a run depends on. A zero field means what the headline
// cases have: JetStream, PostgreSQL through pgx, a lease, and one instance.
type setup struct {
	workload
	route route
	store storeKind
	mode  mode

	databaseSQL bool
	instances   int
	// callers is how many calls are made at once, where there is no broker.
	callers int
	job     job
	// handlerTime is slept in the handler, or in the service that it calls.
	handlerTime time.Duration
	storeDelay  time.Duration
	// rewound has the store know every key already.
	rewound bool
	// storedKeys are in the store before the run, with as many more due for purging as the run adds.
	storedKeys int
	// sustain replaces the backlog with new keys for this long.
	sustain time.Duration
	outbox  outboxSetup

	// These concern the baseline alone. A sweep finds the workers and the batch that a case leaves out.
	inbox inbox
	tuning
	// alike holds the baseline to semel's concurrency and to the size of its pool.
	alike bool
	// baselineMessages is a shorter backlog for a baseline that is far slower, so that both sides run for about as long.
	baselineMessages int

	// These concern semel's side alone.
	noFingerprint bool
	telemetry     bool
	// routed reaches the handler through a route and a typed wrapper.
	routed     bool
	purgeEvery time.Duration
}

type tuning struct {
	workers, batch int
	// poll is for a relay.
	poll time.Duration
}

func (s setup) withDefaults() setup {
	s.bodySize = cmp.Or(s.bodySize, usualBodySize)
	s.lanes = cmp.Or(s.lanes, 1000)
	s.instances = cmp.Or(s.instances, 1)
	if s.route == viaKafka {
		s.partitions = cmp.Or(s.partitions, 6)
	}
	return s
}

// scaled multiplies the sizes that set how long a run takes.
func (s setup) scaled(factor float64) setup {
	times := func(n int) int { return int(float64(n)*factor + 0.5) }
	s.messages = max(1, times(s.messages))
	s.baselineMessages = times(s.baselineMessages)
	s.storedKeys = times(s.storedKeys)
	s.sustain = time.Duration(float64(s.sustain) * factor)
	return s
}

func (s setup) hasBroker() bool { return s.route == viaJetStream || s.route == viaKafka }

// A contender is whose code a run times.
type contender int

const (
	semel contender = iota
	byHand
	// noDedup is byHand with no store.
	noDedup
)

// A side is one contender in one setup.
type side struct {
	setup
	who contender
}

// baseline leaves out what the hand-written side ignores, so that cases can share a sweep.
func (s setup) baseline() side {
	s.messages, s.baselineMessages = cmp.Or(s.baselineMessages, s.messages), 0
	if s.outbox.work != noOutbox {
		s.mode, s.outbox.elsewhere = min(s.mode, inTx), false
	} else if s.inbox == onePerMessage {
		s.mode, s.batch = min(s.mode, inTx), 1
	}
	s.noFingerprint, s.telemetry, s.purgeEvery = false, false, 0
	return side{s, byHand}
}

// ceiling is the baseline with no deduplication. A batched one still writes its ledger.
func (s setup) ceiling() side {
	if s.inbox != onePerMessage {
		return side{s, noDedup}
	}
	return side{setup{
		workload: s.workload, route: s.route, store: onMemory, instances: s.instances, handlerTime: s.handlerTime, tuning: tuning{batch: 1},
	}, noDedup}
}
