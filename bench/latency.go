package main

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/consumer"
)

// A stopwatch times each message from just before it is published until it is done:
// its key is committed, and the consumer is about to acknowledge it.
type stopwatch struct {
	began time.Time
	// By message, in nanoseconds since began.
	published, finished []atomic.Int64
}

func newStopwatch(messages int) *stopwatch {
	return &stopwatch{time.Now(), make([]atomic.Int64, messages), make([]atomic.Int64, messages)}
}

// pace returns a function that waits for a message's turn. Turns don't depend on the consumer.
func (w *stopwatch) pace(rate int) func(message int) {
	first := time.Now()
	return func(message int) {
		time.Sleep(time.Until(first.Add(time.Duration(message) * time.Second / time.Duration(rate))))
		w.published[message].Store(int64(time.Since(w.began)))
	}
}

func (w *stopwatch) done(key string) {
	if n, err := paymentOf(key); err == nil {
		w.finished[n].CompareAndSwap(0, int64(time.Since(w.began)))
	}
}

// report leaves out the first fifth, during which groups are joined and connections opened.
func (w *stopwatch) report(into sample) error {
	var took []float64
	for n := len(w.published) / 5; n < len(w.published); n++ {
		if w.finished[n].Load() == 0 {
			return fmt.Errorf("wrong result: message %d was never done", n)
		}
		took = append(took, float64(w.finished[n].Load()-w.published[n].Load())/float64(time.Millisecond))
	}
	slices.Sort(took)
	into[p50], into[p99] = took[len(took)/2], took[len(took)*99/100]
	return nil
}

// These four pass a stopwatch down to where the engine acknowledges a message.
type (
	watchedFeed struct {
		consumer.Feed
		watch *stopwatch
	}
	watchedIntake struct {
		consumer.Intake
		watch *stopwatch
	}
	watchedPartition struct {
		consumer.Partition
		watch *stopwatch
	}
	watchedReceipt struct {
		consumer.Receipt
		watch *stopwatch
		key   string
	}
)

func (f watchedFeed) Run(ctx context.Context, in consumer.Intake) error {
	return f.Feed.Run(ctx, watchedIntake{in, f.watch})
}

func (in watchedIntake) Assign() consumer.Partition {
	return watchedPartition{in.Intake.Assign(), in.watch}
}

func (p watchedPartition) Deliver(m consumer.Message, receipt consumer.Receipt) {
	p.Partition.Deliver(m, watchedReceipt{receipt, p.watch, m.Headers.Get(byhand.KeyHeader)})
}

func (r watchedReceipt) Ack() {
	r.watch.done(r.key)
	r.Receipt.Ack()
}
