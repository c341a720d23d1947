package owner_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/internal/owner"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

const lease = 12 * time.Second

// An instance runs the role on a store of its own, over records that it shares.
type instance struct {
	owner.Role
	driver *faulty.Driver
	// terms gets the context of each call of the work, which returns what is sent to results.
	terms   chan context.Context
	results chan error
	stop    context.CancelFunc
	done    chan error
	// standingBy is the owner that it last heard of.
	standingBy atomic.Value
}

func prepare(t *testing.T, records store.Driver) *instance {
	i := &instance{driver: faulty.Wrap(records), terms: make(chan context.Context, 8), results: make(chan error), done: make(chan error, 1)}
	s := store.New(i.driver, store.Options{Lease: lease, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { s.Close() })
	i.Role = owner.Role{Store: s, Consumer: "billing", Name: "relay", OnStandBy: func(owner string, _ error) { i.standingBy.Store(owner) }}
	return i
}

func (i *instance) start(t *testing.T) *instance {
	var ctx context.Context
	ctx, i.stop = context.WithCancel(t.Context())
	go func() {
		defer close(i.done)
		i.done <- i.Run(ctx, func(ctx context.Context) error {
			i.terms <- ctx
			select {
			case err := <-i.results:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}()
	t.Cleanup(func() {
		for range i.done {
		}
	})
	synctest.Wait()
	return i
}

// pair returns an owner, its work's context and a standby.
func pair(t *testing.T) (first *instance, term context.Context, second *instance) {
	records := memory.NewDriver()
	first = prepare(t, records).start(t)
	return first, <-first.terms, prepare(t, records).start(t)
}

func TestAStandbyTakesOverSoonAfterACleanStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, term, second := pair(t)
		var swaps atomic.Int32
		second.driver.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
			swaps.Add(1)
			return next(ctx, writes)
		})
		time.Sleep(5 * lease)
		if term.Err() != nil || len(second.terms) > 0 || swaps.Load() > 0 {
			t.Fatalf("the owner's work ended with %v, and the standby worked %d times and tried %d writes", term.Err(), len(second.terms), swaps.Load())
		}
		if name, err := second.Owner(t.Context()); name == "" || name != second.standingBy.Load() {
			t.Errorf("the owner is %q (%v), and the standby heard of %q", name, err, second.standingBy.Load())
		}

		start := time.Now()
		first.stop()
		<-second.terms
		if err, took := <-first.done, time.Since(start); err != nil || took > owner.PollEvery {
			t.Errorf("the owner returned %v, and the takeover took %v", err, took)
		}
	})
}

func TestAnOwnerThatIsCutOffStopsBeforeTheStandbyStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, term, second := pair(t)
		start := time.Now()
		first.driver.Down.Store(true)
		<-second.terms
		if cause, took := context.Cause(term), time.Since(start); !errors.Is(cause, store.ErrLeaseLost) || took > lease+owner.PollEvery {
			t.Fatalf("the standby started after %v, and the owner's work had ended with %v", took, cause)
		}

		first.driver.Down.Store(false)
		second.stop()
		<-first.terms
	})
}

func TestWorkThatReturnsLetsGo(t *testing.T) {
	for name, result := range map[string]error{"stepping down": nil, "failing": errors.New("broken")} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				first, _, second := pair(t)
				first.results <- result
				<-second.terms
				second.stop()
				if result == nil {
					<-first.terms
				} else if err := <-first.done; !errors.Is(err, result) {
					t.Errorf("Run returned %v", err)
				}
			})
		})
	}
}

func TestAClaimWhoseReplyWasLostIsTakenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i, start := prepare(t, memory.NewDriver()), time.Now()
		i.driver.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
			swapped, err := next(ctx, writes)
			if time.Since(start) < time.Second {
				return nil, faulty.ErrDown
			}
			return swapped, err
		})
		<-i.start(t).terms
		if took := time.Since(start); took > lease/2 {
			t.Errorf("it waited %v for its own claim", took)
		}
	})
}

func TestAnUnusableStoreEndsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := prepare(t, memory.NewDriver())
		i.Lease = time.Nanosecond
		if err := <-i.start(t).done; !errors.Is(err, store.ErrUnusable) {
			t.Errorf("Run returned %v", err)
		}
	})
}

func TestARolesRecordIsANoteThatNamesItAndIsPurged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := prepare(t, memory.NewDriver()).start(t)
		roles := func() (found []string) {
			for record, err := range i.Store.Records(t.Context()) {
				name, holder, isRole := owner.InRecord(record)
				if err != nil || !isRole || !notes.IsNote(record.Scope) || name != i.Name {
					t.Fatalf("found %+v, %v", record, err)
				}
				found = append(found, holder)
			}
			return found
		}
		if owners := roles(); len(owners) != 1 || owners[0] == "" {
			t.Errorf("while it runs, the owners are %q", owners)
		}
		i.stop()
		if err := <-i.done; err != nil {
			t.Fatal(err)
		}
		if owners := roles(); len(owners) != 1 || owners[0] != "" {
			t.Errorf("after it stopped, the owners are %q", owners)
		}
		time.Sleep(2 * time.Hour)
		if owners := roles(); len(owners) != 0 {
			t.Errorf("two hours later, the owners are %q", owners)
		}
	})
}
