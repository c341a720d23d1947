package owner

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/store"
)

// A Group is several roles that the instances share out evenly.
//
// To be counted, an instance claims one of as many memberships as there are roles. So
// one that dies drops out with its lease, and instances beyond that number stand by.
type Group struct {
	Store    *store.Store
	Consumer string
	// Names has one name for each role, and is the same in every instance.
	Names []string
	Lease time.Duration
	// OnChange is called with the number of roles that this instance has, or with the
	// store's error. It may be called when nothing has changed.
	OnChange func(roles int, err error)
}

// Run is [Role.Run] for the group. It calls work with a role's index in Names, and ends
// that call's context when the role should move to an instance that has fewer.
func (g Group) Run(ctx context.Context, work func(ctx context.Context, role int) error) error {
	if len(g.Names) == 1 {
		role := Role{Store: g.Store, Consumer: g.Consumer, Name: g.Names[0], Lease: g.Lease}
		role.OnStandBy = func(_ string, err error) { g.OnChange(0, err) }
		return role.Run(ctx, func(ctx context.Context) error {
			g.OnChange(1, nil)
			return work(ctx, 0)
		})
	}

	m := &member{work: work}
	for _, name := range g.Names {
		role := Role{Store: g.Store, Consumer: g.Consumer, Name: name, Lease: g.Lease}
		m.roles = append(m.roles, &term{candidate: candidate{Role: role}})
		role.kind = "member"
		m.memberships = append(m.memberships, &term{candidate: candidate{Role: role}})
	}
	m.running, ctx = errgroup.WithContext(ctx)
	m.running.Go(func() error {
		for ok := true; ok; ok = backoff.Sleep(ctx, PollEvery) {
			switch err := m.balance(ctx); {
			case ctx.Err() != nil:
			case store.Unmendable(err):
				return fmt.Errorf("share out %q: %w", g.Names, err)
			default:
				g.OnChange(len(active(m.roles)), err)
			}
		}
		return nil
	})
	return m.running.Wait()
}

// A member is one instance's part in a group.
type member struct {
	roles, memberships []*term
	work               func(ctx context.Context, role int) error
	running            *errgroup.Group
}

// A term is a claim that this instance may hold.
type term struct {
	candidate
	// These are set once it has held the claim. The context ends before the claim is released.
	ctx      context.Context
	end      context.CancelFunc
	released chan struct{}
}

func (t *term) isActive() bool { return t.ctx != nil && t.ctx.Err() == nil }

func active(terms []*term) []*term {
	return slices.DeleteFunc(slices.Clone(terms), func(t *term) bool { return !t.isActive() })
}

// balance gives up or takes roles until this instance has its share, if they are free.
func (m *member) balance(ctx context.Context) error {
	share, err := m.share(ctx)
	if err != nil {
		return err
	}
	held := active(m.roles)
	for _, t := range held[min(share, len(held)):] {
		t.end()
	}
	for i, t := range m.roles {
		if len(active(m.roles)) >= share {
			break
		}
		if err := m.start(ctx, t, func(ctx context.Context) error { return m.work(ctx, i) }); err != nil {
			return err
		}
	}
	return nil
}

// share makes this instance a member if there is room, and returns how many roles it should have.
func (m *member) share(ctx context.Context) (int, error) {
	// The store takes reads that come together in one round trip.
	holders := make([]string, len(m.memberships))
	var reads errgroup.Group
	for i, t := range m.memberships {
		reads.Go(func() (err error) {
			holders[i], err = t.Owner(ctx)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return 0, err
	}

	members, rank := 0, -1
	for i, t := range m.memberships {
		if (holders[i] == "" || t.unsure) && len(active(m.memberships)) == 0 {
			if err := m.start(ctx, t, func(ctx context.Context) error { <-ctx.Done(); return nil }); err != nil {
				return 0, err
			}
			holders[i] = "this instance, or one that was quicker"
		}
		if t.isActive() {
			rank = members
		}
		if holders[i] != "" || rank == members {
			members++
		}
	}
	if rank < 0 {
		return 0, nil
	}
	// The first members take one more each, where the roles don't divide evenly.
	return (len(m.roles) + members - 1 - rank) / members, nil
}

// start tries for t's claim, unless this instance still holds that, and runs work under it.
func (m *member) start(ctx context.Context, t *term, work func(context.Context) error) error {
	if t.released != nil {
		select {
		case <-t.released:
		default:
			return nil
		}
	}
	claim, _, err := t.try(ctx)
	if claim == nil {
		return err
	}
	ctx, end := context.WithCancel(ctx)
	released := make(chan struct{})
	t.ctx, t.end, t.released = ctx, end, released
	m.running.Go(func() error {
		defer close(released)
		defer end()
		return t.hold(ctx, claim, func(owning context.Context) error {
			context.AfterFunc(owning, end)
			return work(owning)
		})
	})
	return nil
}
