package main

import (
	"context"
	"time"
)

// An outboxWork is what a case has an outbox do.
type outboxWork int

const (
	noOutbox outboxWork = iota
	// drainsBacklog runs from the commit of all the events until the broker has them.
	drainsBacklog
	// chains runs from a consumer's first fetch until the broker has an event for each message.
	chains
	// trickles times each event, at a steady rate, from just before its commit until a consumer has it.
	trickles
)

// An outboxSetup is the part of a setup that concerns an outbox.
type outboxSetup struct {
	work outboxWork
	// batchedRelay has a hand-written relay for the baseline, in place of Watermill's Forwarder.
	batchedRelay bool
	// elsewhere adds events through another store than the relay's, as another process does.
	elsewhere bool
	// behindSnapshot is how many times its backlog the relay sends first, while an older snapshot stays open.
	behindSnapshot int
}

const outboxGroup = "outbox"

func outboxCases() (cases []benchCase) {
	drain, batched := outboxSetup{work: drainsBacklog}, outboxSetup{work: drainsBacklog, batchedRelay: true}
	trickle := setup{workload: workload{messages: 2_500, rate: 500}, outbox: outboxSetup{work: trickles}, tuning: tuning{1, 128, time.Millisecond}}
	elsewhere := trickle
	elsewhere.outbox.elsewhere = true
	for _, c := range []benchCase{
		{name: "outbox-relay", floor: 5, aim: 10, about: "the relay drains a backlog, against Watermill's Forwarder",
			setup: setup{workload: of(100_000), outbox: drain, baselineMessages: 10_000}},
		{name: "outbox-relay-vs-batched", floor: 1, about: "the same against a hand-written batched relay",
			setup: setup{workload: of(100_000), outbox: batched}, narrow: true},
		{name: "outbox-chain", floor: 3, about: "consume, write and publish with Batch 256, against an inbox with the Forwarder",
			setup: setup{workload: of(40_000), mode: inSharedTx, outbox: outboxSetup{work: chains}, baselineMessages: 4_000}},
		{name: "outbox-hot-key", about: "a backlog with one record key, against the Forwarder",
			setup: setup{workload: workload{messages: 5_000, lanes: 1}, outbox: drain}},
		{name: "outbox-latency", figure: p50, setup: trickle,
			about: "p50 from commit to a consumer at 500 events a second, against the Forwarder polling every 1 ms"},
		{name: "outbox-latency-elsewhere", figure: p50, setup: elsewhere, about: "the same when the relay hears of no Add or commit"},
	} {
		onKafka := c
		onKafka.name, onKafka.about, onKafka.setup.route = "kafka-"+c.name, "the same on Kafka", viaKafka
		cases = append(cases, c, onKafka)
	}
	return append(cases,
		benchCase{name: "outbox-old-snapshot", floor: 0.7, about: "a backlog after a million events under an open snapshot, against semel on a new table",
			setup:   setup{workload: of(100_000), route: viaKafka, outbox: outboxSetup{work: drainsBacklog, behindSnapshot: 10}},
			against: func(s *setup) { s.outbox.behindSnapshot = 0 }},
		benchCase{name: "outbox-backlog-x10", floor: 0.7, about: "ten times the backlog, against semel on a tenth; see the peak memory",
			setup: setup{workload: of(1_000_000), route: viaKafka, outbox: drain}, against: func(s *setup) { s.messages /= 10 }},
	)
}

// sweepOutbox finds the baseline's best workers, batch size and poll interval, one after another.
func (l *lab) sweepOutbox(ctx context.Context, s side) (sweep, error) {
	best := sweep{tuning: tuning{1, 1024, 10 * time.Millisecond}, rates: map[string]float64{}}
	var candidates [][]func(*tuning)
	if s.outbox.work == chains {
		candidates = append(candidates, settingEach(func(t *tuning, n int) { t.workers = n }, 2, 4, 8, 16, 32))
	}
	candidates = append(candidates,
		settingEach(func(t *tuning, n int) { t.batch = n }, 128, 512, 2048, 8192, 32768),
		settingEach(func(t *tuning, d time.Duration) { t.poll = d }, time.Millisecond, 10*time.Millisecond, 100*time.Millisecond))

	short := side{s.scaled(0.5), s.who}
	for _, settings := range candidates {
		start, fastest := best.tuning, 0.0
		for _, set := range settings {
			short.tuning = start
			set(&short.tuning)
			rate, err := l.sweepRun(ctx, short)
			if err != nil {
				return best, err
			}
			if best.rates[short.String()] = round(rate); rate > fastest {
				best.tuning, fastest = short.tuning, rate
			}
		}
	}
	return best, nil
}

func settingEach[V any](set func(*tuning, V), values ...V) (settings []func(*tuning)) {
	for _, value := range values {
		settings = append(settings, func(t *tuning) { set(t, value) })
	}
	return settings
}
