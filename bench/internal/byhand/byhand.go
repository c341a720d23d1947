// Package byhand holds the baselines: consumers and deduplication as a careful
// engineer writes them without semel.
//
// They use warm connection pools, prepared statements and asynchronous
// acknowledgements, and keep each ordering key's order. They leave out what only
// costs time: fingerprints, lease renewal, fences, purging and dead letters.
package byhand

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	lease     = 30 * time.Second
	retention = 7 * 24 * time.Hour
)

// ErrTryAgain marks the failures that a consumer retries. Any other ends it, so
// that a benchmark never times trouble that it didn't plan.
var ErrTryAgain = errors.New("try again")

var errBusy = fmt.Errorf("another worker has the key: %w", ErrTryAgain)

// Work is a handler. It gets a Tx only in a transaction.
type Work func(ctx context.Context, tx Tx) error

// A Guard runs work unless the key is done.
type Guard func(ctx context.Context, key string, work Work) error

// Unguarded is the Guard that deduplicates nothing.
func Unguarded(ctx context.Context, _ string, work Work) error { return work(ctx, nil) }

type status int

const (
	acquired status = iota
	busy
	done
)

// steps are one store's part in the two-step pattern.
type steps interface {
	claim(ctx context.Context, key string) (status, error)
	finish(ctx context.Context, key string) error
	release(ctx context.Context, key string) error
}

// twoStep claims the key, runs the work, and then finishes or releases the key.
func twoStep(s steps) Guard {
	return func(ctx context.Context, key string, work Work) error {
		switch status, err := s.claim(ctx, key); {
		case err != nil:
			return fmt.Errorf("claim: %w", err)
		case status == done:
			return nil
		case status == busy:
			return errBusy
		}
		if failure := work(ctx, nil); failure != nil {
			if err := s.release(ctx, key); err != nil {
				return fmt.Errorf("release: %w", err)
			}
			return failure
		}
		return s.finish(ctx, key)
	}
}

func acquiredIf(won bool) status {
	if won {
		return acquired
	}
	return busy
}
