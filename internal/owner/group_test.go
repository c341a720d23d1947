package owner_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/semel-go/semel/internal/owner"
	"github.com/semel-go/semel/store/memory"
)

func TestRolesAreSharedOutAsInstancesComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		records, names := memory.NewDriver(), []string{"a", "b", "c", "d", "e"}
		var workers [5]atomic.Int32
		var terms atomic.Int32
		type member struct {
			*instance
			roles atomic.Int32
		}
		var members []*member
		join := func() {
			m := &member{instance: prepare(t, records)}
			members = append(members, m)
			var ctx context.Context
			ctx, m.stop = context.WithCancel(t.Context())
			group := owner.Group{Store: m.Store, Consumer: "billing", Names: names, OnChange: func(int, error) {}}
			go func() {
				m.done <- group.Run(ctx, func(ctx context.Context, role int) error {
					if workers[role].Add(1) > 1 {
						t.Errorf("role %d has two owners", role)
					}
					terms.Add(1)
					m.roles.Add(1)
					<-ctx.Done()
					m.roles.Add(-1)
					workers[role].Add(-1)
					return nil
				})
			}()
			t.Cleanup(func() {
				if err := <-m.done; err != nil {
					t.Error(err)
				}
			})
		}
		expect := func(within time.Duration, want ...int32) {
			t.Helper()
			time.Sleep(within)
			synctest.Wait()
			var got []int32
			for _, m := range members {
				got = append(got, m.roles.Load())
			}
			if !slices.Equal(got, want) {
				t.Fatalf("the instances have %v roles, want %v", got, want)
			}
		}

		const soon = 3 * owner.PollEvery
		for _, want := range [][]int32{{5}, {3, 2}, {2, 2, 1}, {2, 1, 1, 1}, {1, 1, 1, 1, 1}, {1, 1, 1, 1, 1, 0}} {
			join()
			expect(soon, want...)
		}
		if expect(3*lease, 1, 1, 1, 1, 1, 0); terms.Load() != 5+2+1+1+1 {
			t.Errorf("roles were taken %d times, which is more than had to move", terms.Load())
		}
		members[0].stop()
		expect(soon, 0, 1, 1, 1, 1, 1)
		members[1].stop()
		expect(soon, 0, 0, 1, 1, 1, 2)
		members[5].driver.Down.Store(true)
		expect(lease+soon, 0, 0, 2, 2, 1, 0)
		members[5].driver.Down.Store(false)
		expect(lease, 0, 0, 1, 1, 1, 2)
	})
}

func TestWorkThatFailsEndsTheGroup(t *testing.T) {
	for _, count := range []int{1, 3} {
		synctest.Test(t, func(t *testing.T) {
			group := owner.Group{Store: prepare(t, memory.NewDriver()).Store, OnChange: func(int, error) {}}
			for n := range count {
				group.Names = append(group.Names, strconv.Itoa(n))
			}
			broken := errors.New("broken")
			err := group.Run(t.Context(), func(ctx context.Context, role int) error {
				if role > 0 {
					<-ctx.Done()
				}
				return broken
			})
			if !errors.Is(err, broken) {
				t.Errorf("Run returned %v", err)
			}
		})
	}
}
