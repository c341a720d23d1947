package main

import (
	"context"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
)

const table = postgres.DefaultTable

// A census describes semel's table. Its bytes include the indexes.
type census struct{ keys, due, bytes float64 }

func (t *trial) takeCensus(ctx context.Context) (c census, err error) {
	err = t.db.QueryRow(ctx, `select count(*), count(*) filter (where expires <= now()), pg_total_relation_size('`+table+`') from `+table).
		Scan(&c.keys, &c.due, &c.bytes)
	return c, err
}

// measureTable adds what a run of semel's left in PostgreSQL to its figures.
func (t *trial) measureTable(ctx context.Context) error {
	if t.who != semel || t.store != onPostgres || t.storedKeys > 0 && t.purgeEvery == 0 { // Counting a large store takes long.
		return nil
	}
	c, err := t.takeCensus(ctx)
	t.figures["bytes_per_key"] = c.bytes / c.keys
	if t.storedKeys > 0 {
		t.figures["keys"], t.figures["keys_still_due"] = c.keys, c.due
	}
	return err
}

// The figures of a sustained load, for its second half.
const (
	addedPerSecond  = "added_per_second"
	purgedPerSecond = "purged_per_second"
)

// sustainLoad adds keys as fast as it can, under a retention so short that they soon fall
// due, and follows the table. Purging keeps up if it removes as many as are added.
func (t *trial) sustainLoad(ctx context.Context) error {
	const quarters, retention = 4, time.Second
	backend, err := t.openSemel(ctx)
	if err != nil {
		return err
	}
	var added atomic.Int64
	var over atomic.Bool
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return spreadCalls(ctx, t.callers, func(ctx context.Context, n int) (bool, error) {
			key := keyOf(n)
			call := t.storeCall(key, t.plan.body(0, key))
			call.Lease, call.Retention = 5*time.Second, retention
			result, err := store.Do(ctx, backend, call, func(context.Context) ([]byte, error) { return nil, nil })
			if result.Replayed {
				return false, fmt.Errorf("wrong result: the new key %q was taken for a duplicate", key)
			}
			added.Add(1)
			return !over.Load(), err
		})
	})
	group.Go(func() error {
		defer over.Store(true)
		var halfway time.Time
		var addedBefore, keysBefore float64
		for quarter := 1; quarter <= quarters && backoff.Sleep(ctx, t.sustain/quarters); quarter++ {
			// The census sees the table as it is when its query starts.
			now, addedNow := time.Now(), float64(added.Load())
			c, err := t.takeCensus(ctx)
			if err != nil {
				return err
			}
			log.Printf("  %s added, %s stored, %s due, %s MiB", number(addedNow), number(c.keys), number(c.due), number(c.bytes/(1<<20)))
			t.figures[fmt.Sprintf("table_mib_quarter_%d", quarter)] = c.bytes / (1 << 20)
			switch quarter {
			case quarters / 2:
				halfway, addedBefore, keysBefore = now, addedNow, c.keys
			case quarters:
				seconds := now.Sub(halfway).Seconds()
				t.figures[addedPerSecond] = (addedNow - addedBefore) / seconds
				t.figures[purgedPerSecond] = (addedNow - addedBefore - (c.keys - keysBefore)) / seconds
				t.figures["keys_added"], t.figures["keys"], t.figures["keys_still_due"] = addedNow, c.keys, c.due
			}
		}
		return context.Cause(ctx)
	})
	return group.Wait()
}
