package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/semel-go/semel/internal/open"
)

// A benchCase compares semel in one setup with its hand-written equal.
type benchCase struct {
	name, group string
	// floor is the least ratio that is acceptable, and aim the one to reach.
	floor, aim float64
	about      string
	setup      setup
	// against, if set, compares with semel itself in a changed setup.
	against func(*setup)
	// figure is what is compared, if not the rate.
	figure string
	// narrow marks a case whose sides differ by little more than one run does from the next.
	narrow bool
}

// narrowRuns multiplies the runs of a narrow case.
const narrowRuns = 5

const (
	headline   = "headline"
	production = "production"
	inputs     = "inputs"
	interfaces = "interfaces"
	latency    = "latency"
	scaling    = "scaling"
	largeStore = "large-store"
)

var groups = []string{headline, production, inputs, interfaces, latency, scaling, largeStore, outboxGroup}

func of(messages int) workload { return workload{messages: messages} }

// cases are in the order in which they run and are reported.
func cases() []benchCase {
	var all []benchCase
	for i, cases := range [][]benchCase{headlineCases, productionCases, inputCases, interfaceCases, latencyCases(), scalingCases, largeStoreCases, outboxCases()} {
		for _, c := range cases {
			c.group = groups[i]
			all = append(all, c)
		}
	}
	return all
}

// selectCases takes names of cases and groups, separated by commas.
func selectCases(list string) ([]benchCase, error) {
	names, all := open.List(list), cases()
	matches := func(c benchCase, name string) bool { return name == "all" || name == c.name || name == c.group }
	if len(names) == 0 {
		return nil, fmt.Errorf("-case %q names no case: see -list", list)
	}
	for _, name := range names {
		if !slices.ContainsFunc(all, func(c benchCase) bool { return matches(c, name) }) {
			return nil, fmt.Errorf("there is no case or group %q: see -list", name)
		}
	}
	return slices.DeleteFunc(all, func(c benchCase) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return matches(c, name) })
	}), nil
}

// Unless a case says otherwise, bodies are 250 bytes of JSON over 1,000 ordering keys.
var headlineCases = []benchCase{
	{name: "postgres-batch-vs-batched", floor: 1, aim: 1.25, about: "TxBatch on JetStream, against a set-based inbox",
		setup: setup{workload: of(200_000), mode: inTxBatch, inbox: batched}},
	{name: "kafka-batch-vs-batched", floor: 1, aim: 1.5, about: "TxBatch on Kafka with 6 partitions, against a set-based inbox",
		setup: setup{workload: of(200_000), route: viaKafka, mode: inTxBatch, inbox: batched}},

	{name: "postgres-tx", about: "Tx, with a transaction and a ledger row for each message",
		setup: setup{workload: of(10_000), mode: inTx}},
	{name: "postgres-tx-shared", floor: 5, aim: 8, about: "the same handler with Batch 256, against a transaction for each message",
		setup: setup{workload: of(60_000), baselineMessages: 10_000, mode: inSharedTx}},
	{name: "postgres-tx-batch", floor: 8, aim: 15, about: "TxBatch, against a transaction for each message",
		setup: setup{workload: of(100_000), baselineMessages: 10_000, mode: inTxBatch}},
	{name: "postgres-tx-duplicates", floor: 5, aim: 10, about: "Tx on a rewound stream, all duplicates",
		setup: setup{workload: of(100_000), baselineMessages: 20_000, mode: inTx, rewound: true}},

	{name: "jetstream-postgres-lease", floor: 5, aim: 10, about: "JetStream and PostgreSQL, under a lease",
		setup: setup{workload: of(100_000), baselineMessages: 10_000}},
	{name: "kafka-postgres-lease", floor: 5, aim: 10, about: "Kafka and PostgreSQL, under a lease",
		setup: setup{workload: of(200_000), baselineMessages: 15_000, route: viaKafka}},
	{name: "one-lane", floor: 1.5, aim: 2, about: "a single ordering key under a lease, against the serial loop",
		setup: setup{workload: workload{messages: 3_000, lanes: 1}, tuning: oneWorker}},
	{name: "jetstream-redis-lease", floor: 2, aim: 3, about: "JetStream and Redis, under a lease",
		setup: setup{workload: of(60_000), store: onRedis}},
	{name: "jetstream-sqlite-lease", floor: 5, aim: 10, about: "JetStream and SQLite, under a lease",
		setup: setup{workload: of(60_000), baselineMessages: 4_000, store: onSQLite}},
	{name: "watermill-postgres", floor: 2, aim: 5, about: "a Watermill router with 256 messages at once, on PostgreSQL",
		setup: setup{workload: of(60_000), baselineMessages: 10_000, route: viaRouter, callers: 256}},
}

var (
	oneWorker = tuning{workers: 1}
	// With a worker for each ordering key, no key waits behind another for a connection or a turn to run.
	workerPerLane       = tuning{workers: 1000}
	workerPerConnection = tuning{workers: usualConnections, batch: sharedBatch}
)

// In the first three, and in large-store-batch, both sides have semel's default concurrency and pool.
var productionCases = []benchCase{
	{name: "account-tx", about: "read a row for update, change it and insert another, with the store 1 ms away",
		setup: setup{workload: of(4_000), mode: inTx, job: updatesAccount, storeDelay: time.Millisecond, alike: true, tuning: workerPerLane}},
	{name: "account-tx-shared", about: "the same with Batch 256, against a set-based inbox that runs the handler for each message",
		setup: setup{
			workload: of(10_000), mode: inSharedTx, job: updatesAccount, storeDelay: time.Millisecond,
			alike: true, inbox: batched, tuning: workerPerConnection,
		}},
	{name: "http-call-lease", about: "a lease handler that makes an HTTP call of 20 ms",
		setup: setup{workload: of(6_000), job: callsService, handlerTime: 20 * time.Millisecond, alike: true, tuning: workerPerLane}},
	{name: "contended-rows", floor: 0.8, about: "Batch 256 where each message updates one of 20 rows, against semel with Batch 1",
		setup: setup{workload: of(3_000), mode: inSharedTx, job: updatesSharedRow}, against: func(s *setup) { s.mode = inTx }},
	{name: "postgres-batch-vs-tuned", about: "TxBatch on JetStream, against a set-based inbox for one instance and UUIDs that rarely repeat",
		setup: setup{workload: of(200_000), mode: inTxBatch, inbox: tuned}},
	{name: "kafka-batch-vs-tuned", about: "TxBatch on Kafka, against a set-based inbox for UUIDs that rarely repeat",
		setup: setup{workload: of(200_000), route: viaKafka, mode: inTxBatch, inbox: tuned}},
}

// Each of these changes one thing about the first, which is jetstream-postgres-lease on a shorter backlog.
var inputCases = []benchCase{
	{name: "plain", floor: 1, about: "250-byte JSON, no duplicates, one instance", setup: setup{workload: of(20_000)}},
	{name: "body-100b", floor: 1, about: "100-byte bodies", setup: setup{workload: workload{messages: 15_000, bodySize: 100}}},
	{name: "body-10kb", floor: 1, about: "10 kB of JSON", setup: setup{workload: workload{messages: 5_000, bodySize: 10_000}}},
	{name: "body-1mb", floor: 1, about: "1 MB of JSON", setup: setup{workload: workload{messages: 200, bodySize: 1_000_000}}},
	{name: "binary", floor: 1, about: "250 random bytes", setup: setup{workload: workload{messages: 15_000, binary: true}}},
	{name: "binary-1mb", floor: 1, about: "1 MB of random bytes",
		setup: setup{workload: workload{messages: 200, bodySize: 1_000_000, binary: true}}},
	{name: "skewed-keys", floor: 1, about: "Zipf ordering keys, the busiest with 18%",
		setup: setup{workload: workload{messages: 8_000, skewed: true}}},
	{name: "duplicates-20", floor: 1, about: "20% repeat a recent message", setup: setup{workload: workload{messages: 15_000, duplicates: 20}}},
	{name: "duplicates-100", floor: 1, about: "a rewound stream", setup: setup{workload: of(20_000), rewound: true}},
	{name: "failures-10", floor: 1, about: "10% fail once, and both sides wait about 200 ms",
		setup: setup{workload: workload{messages: 15_000, failures: 10}}},
	{name: "handler-5ms", floor: 1, about: "a 5 ms handler", setup: setup{workload: of(20_000), handlerTime: 5 * time.Millisecond}},
	{name: "store-2ms", floor: 1, about: "the store's replies delayed 2 ms by a proxy in this process",
		setup: setup{workload: of(10_000), storeDelay: 2 * time.Millisecond}},
	{name: "partitions-1", floor: 1, about: "Kafka with 1 partition", setup: setup{workload: workload{messages: 20_000, partitions: 1}, route: viaKafka}},
	{name: "partitions-100", floor: 1, about: "Kafka with 100 partitions",
		setup: setup{workload: workload{messages: 20_000, partitions: 100}, route: viaKafka}},
	{name: "instances-3", floor: 1, about: "3 instances in this process, each with its own connections",
		setup: setup{workload: of(20_000), instances: 3}},
}

var interfaceCases = []benchCase{
	{name: "kafka-postgres-lease-5ms", about: "Kafka and PostgreSQL under a lease, with a 5 ms handler and 64 of them at once for semel",
		setup: setup{workload: of(20_000), route: viaKafka, handlerTime: 5 * time.Millisecond}},
	{name: "jetstream-natskv-lease", about: "JetStream and NATS KV, under a lease", setup: setup{workload: of(60_000), store: onNATSKV}},
	{name: "kafka-postgres-tx", floor: 1, about: "Kafka, a transaction for each message", setup: setup{workload: of(10_000), route: viaKafka, mode: inTx}},
	{name: "kafka-postgres-tx-batch", floor: 1, about: "Kafka, TxBatch", setup: setup{workload: of(10_000), route: viaKafka, mode: inTxBatch}},
	{name: "kafka-redis-lease", floor: 1, about: "Kafka and Redis, under a lease", setup: setup{workload: of(40_000), route: viaKafka, store: onRedis}},
	{name: "jetstream-memory-lease", floor: 1, about: "the memory store, against a map", setup: setup{workload: of(100_000), store: onMemory}},
	{name: "database-sql-tx", floor: 1, about: "Tx on PostgreSQL through database/sql", setup: setup{workload: of(10_000), mode: inTx, databaseSQL: true}},
	{name: "database-sql-tx-shared", floor: 1, about: "the same with Batch 256", setup: setup{workload: of(10_000), mode: inSharedTx, databaseSQL: true}},
	{name: "sqlite-tx", floor: 1, about: "Tx on SQLite", setup: setup{workload: of(4_000), store: onSQLite, mode: inTx}},
	{name: "sqlite-tx-shared", floor: 1, about: "the same with Batch 256", setup: setup{workload: of(4_000), store: onSQLite, mode: inSharedTx}},

	{name: "do-1", floor: 1, about: "Do on PostgreSQL from 1 goroutine", setup: setup{workload: of(2_000), route: viaDo, callers: 1, tuning: oneWorker}},
	{name: "do-256", floor: 1, about: "Do on PostgreSQL from 256 goroutines", setup: setup{workload: of(15_000), route: viaDo, callers: 256}},
	{name: "do-tx-1", floor: 1, about: "DoTx from 1 goroutine", setup: setup{workload: of(2_000), route: viaDo, mode: inTx, callers: 1, tuning: oneWorker}},
	{name: "do-tx-256", floor: 1, about: "DoTx from 256 goroutines", setup: setup{workload: of(10_000), route: viaDo, mode: inTx, callers: 256}},
	{name: "do-redis-1", floor: 1, about: "Do on Redis from 1 goroutine",
		setup: setup{workload: of(5_000), route: viaDo, store: onRedis, callers: 1, tuning: oneWorker}},
	{name: "watermill-postgres-tx", floor: 1, about: "TxMiddleware in a router, 256 at once",
		setup: setup{workload: of(10_000), route: viaRouter, mode: inTx, callers: 256}},
	{name: "watermill-memory", about: "the middleware alone, 256 at once, key from metadata and no fingerprint, against the Deduplicator",
		setup: setup{workload: of(500_000), route: viaMiddleware, store: onMemory, callers: 256, tuning: tuning{workers: 256}, noFingerprint: true}},
	{name: "watermill-memory-defaults", about: "the same with default settings, fingerprint included",
		setup: setup{workload: of(500_000), route: viaMiddleware, store: onMemory, callers: 256, tuning: tuning{workers: 256}}},
	{name: "watermill-memory-router", about: "watermill-memory through a router",
		setup: setup{workload: of(100_000), route: viaRouter, store: onMemory, callers: 256, tuning: tuning{workers: 256}, noFingerprint: true}},
	{name: "watermill-memory-1", about: "watermill-memory, one message at a time",
		setup: setup{workload: of(200_000), route: viaMiddleware, store: onMemory, callers: 1, tuning: oneWorker, noFingerprint: true}},

	{name: "command-mark", floor: 1, about: "semel mark as a process, against inserts of 1,000 keys in this one",
		setup: setup{workload: of(100_000), route: viaMarkCommand, tuning: oneWorker}},
	{name: "command-replay", floor: 1, about: "semel dlq replay as a process, against republishing a JetStream work queue in this one",
		setup: setup{workload: of(20_000), route: viaReplayCommand, store: onMemory, tuning: oneWorker}},
	{name: "routed", floor: 0.95, about: "postgres-tx-shared through a route and a typed handler, against the plain handler",
		setup: setup{workload: of(60_000), mode: inSharedTx, routed: true}, against: func(s *setup) { s.routed = false }, narrow: true},
	{name: "telemetry", floor: 0.95, about: "jetstream-postgres-lease with OpenTelemetry metrics, against semel without",
		setup: setup{workload: of(100_000), telemetry: true}, against: func(s *setup) { s.telemetry = false }, narrow: true},
}

// latencyCases come in pairs that share their runs.
func latencyCases() (cases []benchCase) {
	load := workload{messages: 5_000, rate: 500}
	for _, c := range []benchCase{
		{name: "latency", about: "JetStream, under a lease", setup: setup{workload: load, tuning: tuning{workers: 32}}},
		{name: "latency-tx", about: "JetStream, in a transaction", setup: setup{workload: load, tuning: tuning{workers: 32}, mode: inTx}},
		{name: "latency-kafka", about: "Kafka, under a lease", setup: setup{workload: load, tuning: tuning{workers: 32}, route: viaKafka}},
	} {
		for _, figure := range []string{p50, p99} {
			percentile := figure[:3]
			cases = append(cases, benchCase{
				name: c.name + "-" + percentile, floor: 1 / 1.2, figure: figure, setup: c.setup,
				about: percentile + " from publish to done at 500 messages a second: " + c.about,
			})
		}
	}
	return cases
}

// Ten times as much may take ten times as long.
var scalingCases = []benchCase{
	{name: "size-x10", floor: 0.1, about: "2,500-byte bodies, against semel on 250",
		setup: setup{workload: workload{messages: 20_000, bodySize: 2_500}}, against: func(s *setup) { s.bodySize /= 10 }},
	{name: "backlog-x10", floor: 1, about: "ten times the backlog and so the keys, against semel on a tenth",
		setup: setup{workload: of(500_000)}, against: func(s *setup) { s.messages /= 10 }},
	{name: "kafka-backlog-x10", floor: 1, about: "the same on Kafka",
		setup: setup{workload: of(500_000), route: viaKafka}, against: func(s *setup) { s.messages /= 10 }},
	{name: "ordering-keys-x10", floor: 0.1, about: "10,000 ordering keys, against semel on 1,000",
		setup: setup{workload: workload{messages: 50_000, lanes: 10_000}}, against: func(s *setup) { s.lanes /= 10 }},
}

var largeStoreCases = []benchCase{
	{name: "large-store-batch", about: "TxBatch against a set-based inbox, each with 50 million keys stored, or as many as -keys says",
		setup: setup{workload: of(50_000), mode: inTxBatch, storedKeys: 50_000_000, alike: true, inbox: batched, tuning: workerPerConnection}},
	{name: "ten-million-keys", floor: 0.7, about: "10 million keys stored and as many due for purging as arrive, against semel on an empty store",
		setup: setup{workload: of(200_000), storedKeys: 10_000_000, purgeEvery: time.Second}, against: func(s *setup) { s.storedKeys = 0 }},
	{name: "purge-keeps-up", floor: 0.95, about: "keys purged against keys added, in the second half of 3 minutes of Do at full load, with a 1 s retention and purges every second",
		setup: setup{workload: of(100_000), route: viaDo, callers: 1024, sustain: 3 * time.Minute, purgeEvery: time.Second}},
}
