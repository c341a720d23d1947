// Package retry says how often a failed message is tried and how long to wait in
// between. A [Policy] sets the defaults, and a handler steers a single failure
// with [Permanent], [After], [Snooze] or [Outage].
package retry

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// Unlimited is the [Policy.Attempts] of a message that is tried without end.
const Unlimited = -1

const (
	defaultAttempts = 10
	defaultInitial  = 200 * time.Millisecond
	defaultMax      = 30 * time.Second

	// retentionMargin covers what a sender's settings don't show: queues, clock
	// drift and a restart.
	retentionMargin = 4

	forever time.Duration = math.MaxInt64
)

// A Policy is an exponential backoff. The zero value makes 10 attempts, and
// waits 200 ms doubling to 30 s, with jitter.
type Policy struct {
	// Attempts counts the first try too. It may be [Unlimited].
	Attempts int
	// Initial is the wait after the first failure. It defaults to 200 ms, or to
	// Max if that is shorter.
	Initial time.Duration
	// Max is where the wait stops doubling. It defaults to 30 s, or to Initial if
	// that is longer.
	Max time.Duration
	// NoJitter keeps each wait exact, so messages that failed together are also
	// tried again together.
	NoJitter bool
}

// Validate reports a field that makes no sense.
func (p Policy) Validate() error {
	switch {
	case p.Attempts < Unlimited:
		return fmt.Errorf("retry: Attempts is %d: use a positive number, 0 for the default, or retry.Unlimited", p.Attempts)
	case p.Initial < 0:
		return fmt.Errorf("retry: Initial is %v: use a positive duration, or 0 for the default", p.Initial)
	case p.Max < 0:
		return fmt.Errorf("retry: Max is %v: use a positive duration, or 0 for the default", p.Max)
	case p.Max > 0 && p.Initial > p.Max:
		return fmt.Errorf("retry: Initial (%v) is longer than Max (%v): lower the one or raise the other", p.Initial, p.Max)
	}
	return nil
}

// Exhausted reports whether that many attempts leave no further one.
func (p Policy) Exhausted(attempts int) bool {
	return p.Attempts != Unlimited && attempts >= cmp.Or(p.Attempts, defaultAttempts)
}

// Backoff returns the wait after that many failed attempts. With jitter it lies
// between half and one and a half times the nominal wait.
func (p Policy) Backoff(failedAttempts int) time.Duration {
	wait, limit := p.bounds()
	for n := 1; n < failedAttempts && wait < limit; n++ {
		wait = min(add(wait, wait), limit)
	}
	if p.NoJitter {
		return wait
	}
	return add(wait/2, rand.N(wait))
}

// Envelope returns the longest time from the start of the first attempt to the
// end of the last, when each takes up to timeout. It is math.MaxInt64 if that
// doesn't fit, or with [Unlimited] attempts.
func (p Policy) Envelope(timeout time.Duration) time.Duration {
	if p.Attempts == Unlimited {
		return forever
	}
	attempts := cmp.Or(p.Attempts, defaultAttempts)

	var total time.Duration
	wait, limit := p.bounds()
	waits := attempts - 1
	for ; waits > 0 && wait < limit; waits-- {
		total, wait = add(total, wait), add(wait, wait)
	}
	total = add(total, multiply(limit, waits))
	if !p.NoJitter {
		total = add(total, total/2)
	}
	return add(total, multiply(timeout, attempts))
}

// Retention returns how long to keep a key whose sender retries under policy,
// giving each attempt timeout: four times the [Policy.Envelope].
func Retention(policy Policy, timeout time.Duration) time.Duration {
	return multiply(policy.Envelope(timeout), retentionMargin)
}

// bounds returns the first wait and the longest, both positive.
func (p Policy) bounds() (first, limit time.Duration) {
	first, limit = max(p.Initial, 0), max(p.Max, 0)
	limit = cmp.Or(limit, max(first, defaultMax))
	return min(cmp.Or(first, defaultInitial), limit), limit
}

// add saturates. Neither duration is negative.
func add(a, b time.Duration) time.Duration { return a + min(b, forever-a) }

// multiply saturates, and takes a negative operand as zero.
func multiply(d time.Duration, n int) time.Duration {
	switch {
	case d <= 0 || n <= 0:
		return 0
	case d > forever/time.Duration(n):
		return forever
	}
	return d * time.Duration(n)
}
