// Package backoff waits between tries at something that is out of reach or busy.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	shortest = 5 * time.Millisecond
	longest  = time.Second
)

// After returns how long to wait after that many tries in a row: 5 ms doubling
// to a second, each shortened at random by up to half.
func After(tries int) time.Duration {
	d := min(shortest<<min(max(tries-1, 0), 16), longest)
	return d - rand.N(d/2)
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
