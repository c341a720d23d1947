package status

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/store"
)

// An Instance is a report as a reader finds it. The ages of its messages are brought up to date.
type Instance struct {
	Report
	// ReportSeconds is the report's age, by the store's clock.
	ReportSeconds float64 `json:"report_seconds"`
}

// Consumers returns the names of the consumers that have run in the last week, sorted.
func Consumers(ctx context.Context, s *store.Store) ([]string, error) { return consumers(s).read(ctx) }

// Instances returns a consumer's instances: those that run, and those that died lately.
func Instances(ctx context.Context, s *store.Store, consumer string) ([]Instance, error) {
	keys, err := instances(s, consumer).read(ctx)
	if err != nil {
		return nil, err
	}
	records, err := readEach(ctx, keys, func(ctx context.Context, key string) (store.Record, error) {
		return reportNote(s, consumer, key).Record(ctx)
	})
	if err != nil {
		return nil, err
	}
	found := []Instance{}
	for _, record := range records {
		if instance, ok := instanceIn(record); ok {
			found = append(found, instance)
		}
	}
	slices.SortStableFunc(found, func(a, b Instance) int { return cmp.Compare(a.Instance, b.Instance) })
	return found, nil
}

func instanceIn(record store.Record) (Instance, bool) {
	i := Instance{ReportSeconds: record.Age.Seconds()}
	if record.Age > keep || json.Unmarshal(record.Result, &i.Report) != nil {
		return i, false
	}
	if record.Age > GoneAfter {
		i.State, i.Why = Gone, "its reports have ended: it died, or it can't write to the store"
	}
	if i.Oldest != nil {
		i.Oldest.Seconds += i.ReportSeconds
	}
	for n := range i.Failing {
		i.Failing[n].Seconds += i.ReportSeconds
	}
	return i, true
}

// readEach reads side by side, which lets the store share round trips between the reads.
func readEach[T any](ctx context.Context, names []string, read func(context.Context, string) (T, error)) ([]T, error) {
	const sideBySide = 64
	results := make([]T, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(sideBySide)
	for i, name := range names {
		group.Go(func() (err error) {
			results[i], err = read(ctx, name)
			return err
		})
	}
	return results, group.Wait()
}
