package ops

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/status"
)

// An Activity is what a consumer is doing, summed over its live instances.
type Activity struct {
	Consumer string       `json:"consumer"`
	State    status.State `json:"state"`
	Why      string       `json:"why,omitempty"`
	// Lag counts the messages that are not finished. It is nil while no instance runs, as none can tell.
	Lag       *int64  `json:"lag"`
	Held      int     `json:"held"`
	Retrying  int     `json:"lanes_retrying"`
	Parked    int     `json:"lanes_parked"`
	PerSecond float64 `json:"per_second"`
	// Oldest and Failing, oldest first, are as in [status.Report].
	Oldest    *status.Message   `json:"oldest,omitempty"`
	Failing   []status.Message  `json:"failing,omitempty"`
	Instances []status.Instance `json:"instances"`
}

// Consumers returns the names of the consumers that report to the store.
func (s *System) Consumers(ctx context.Context) (names []string, err error) {
	err = s.onStore(ctx, func() (err error) {
		names, err = status.Consumers(ctx, s.Store)
		return err
	})
	return names, err
}

// Activities returns what each of the named consumers is doing. It reads no key's record.
func (s *System) Activities(ctx context.Context, names ...string) ([]Activity, error) {
	activities := make([]Activity, len(names))
	err := s.onStore(ctx, func() error {
		group, ctx := errgroup.WithContext(ctx)
		for i, name := range names {
			group.Go(func() error {
				instances, err := status.Instances(ctx, s.Store, name)
				if err != nil {
					return err
				}
				paused, err := consumer.Paused(ctx, s.Store, name)
				activities[i] = activityOf(name, paused, instances)
				return err
			})
		}
		return group.Wait()
	})
	return activities, err
}

// byWeight orders the states. A consumer is in the weightiest that any of its instances is in.
var byWeight = []status.State{status.NotRunning, status.Stopping, status.StandingBy, status.Paused, status.Running, status.Outage}

func activityOf(name, paused string, instances []status.Instance) Activity {
	a := Activity{Consumer: name, State: status.NotRunning, Instances: instances}
	lag := int64(0)
	for _, i := range instances {
		if i.State == status.Gone {
			continue
		}
		if slices.Index(byWeight, i.State) > slices.Index(byWeight, a.State) {
			a.State, a.Why = i.State, i.Why
		}
		lag, a.Lag = lag+i.Waiting+int64(i.Held), &lag
		a.Held, a.Retrying, a.PerSecond = a.Held+i.Held, a.Retrying+i.Retrying, a.PerSecond+i.PerSecond
		a.Parked = max(a.Parked, i.Parked) // Every instance knows of them all.
		a.Failing = append(a.Failing, i.Failing...)
		if i.Oldest != nil && (a.Oldest == nil || i.Oldest.Seconds > a.Oldest.Seconds) {
			a.Oldest = i.Oldest
		}
	}
	slices.SortStableFunc(a.Failing, func(x, y status.Message) int { return cmp.Compare(y.Seconds, x.Seconds) })
	a.Failing = a.Failing[:min(len(a.Failing), status.MaxFailing)]

	// The reports follow an operator's word a few seconds late.
	if paused != "" {
		a.State, a.Why = status.Paused, paused
	} else if a.State == status.Paused {
		a.State, a.Why = status.Running, ""
	}
	return a
}

// Pause is [consumer.Pause].
func (s *System) Pause(ctx context.Context, name, reason string) error {
	return s.onStore(ctx, func() error { return consumer.Pause(ctx, s.Store, name, reason) })
}

// Resume is [consumer.Resume], and with spendAttempts also [consumer.SpendAttempts].
func (s *System) Resume(ctx context.Context, name string, spendAttempts bool) error {
	return s.onStore(ctx, func() error {
		if err := consumer.Resume(ctx, s.Store, name); err != nil || !spendAttempts {
			return err
		}
		return consumer.SpendAttempts(ctx, s.Store, name)
	})
}
