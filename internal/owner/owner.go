// Package owner gives a role, such as reading a JetStream durable or relaying an
// outbox, to one instance at a time. The owner holds a claim in the store, and the
// other instances stand by until it lets go or its lease lapses.
//
// A frozen owner learns of its loss only when it wakes, so what it does with the
// role must be harmless when it comes late.
package owner

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/store"
)

const (
	// PollEvery is how often a standby reads the role's record.
	PollEvery = 200 * time.Millisecond
	// keep is how long the record of a role that nobody wants any more stays in the store.
	keep     = time.Hour
	roleKind = "owner"
	key      = "owner"
)

// A Role is something that one instance does at a time.
type Role struct {
	Store *store.Store
	// Consumer and Name tell the role from every other in the store.
	Consumer, Name string
	// Lease is how long the role outlives a silent owner. The default is the store's.
	Lease time.Duration
	// OnStandBy, if set, is called after each try that didn't get the role, with
	// the instance that has it or the store's error.
	OnStandBy func(owner string, err error)

	// kind is set for a claim that is no role of the caller's.
	kind string
}

// scope has the name as its tenant, where a scan of the store can read it.
func (r Role) scope() store.Scope {
	return store.Scope{Name: r.Consumer, Topic: notes.Topic(cmp.Or(r.kind, roleKind)), Tenant: r.Name}
}

// Run calls work each time that this instance gets the role, and lets go when work
// returns. The context of work ends with ctx, or with the cause [store.ErrLeaseLost]
// before anyone else can take the role. Work that returns nil steps down: Run gives
// the standbys a turn, and then stands by itself.
//
// Run returns nil once ctx has ended. It returns early with an error that work met
// while its context lived, or with a failure of the store that no retry can mend.
func (r Role) Run(ctx context.Context, work func(ctx context.Context) error) error {
	for {
		claim, err := r.await(ctx)
		if claim == nil {
			return err
		}
		if err := r.hold(ctx, claim, work); err != nil {
			return err
		}
		if !backoff.Sleep(ctx, 2*PollEvery) {
			return nil
		}
	}
}

// await stands by until it has the role. It returns no claim if ctx ends first.
func (r Role) await(ctx context.Context) (*store.Claim, error) {
	for c := (candidate{Role: r}); ; {
		claim, owner, err := c.try(ctx)
		if claim != nil {
			return claim, nil
		}
		switch {
		case ctx.Err() != nil:
			return nil, nil
		case store.Unmendable(err):
			return nil, fmt.Errorf("stand by for %s: %w", r.Name, err)
		case r.OnStandBy != nil:
			r.OnStandBy(owner, err)
		}
		if !backoff.Sleep(ctx, PollEvery) {
			return nil, nil
		}
	}
}

// A candidate tries for one role, again and again.
type candidate struct {
	Role
	// unsure is set after a claim that failed. It may have landed, and only another claim takes it up.
	unsure bool
}

// try returns the role's claim, or else its owner.
func (c *candidate) try(ctx context.Context) (claim *store.Claim, owner string, err error) {
	if !c.unsure { // A read costs the store less than a claim that is refused.
		if owner, err = c.Owner(ctx); owner != "" || err != nil {
			return nil, owner, err
		}
	}
	answer, err := c.Store.Claim(ctx, store.Request{Scope: c.scope(), Key: key, Lease: c.Lease, Retention: keep})
	if c.unsure = err != nil; c.unsure || answer.Status == store.Acquired {
		return answer.Claim, "", err
	}
	owner, err = c.Owner(ctx)
	return nil, owner, err
}

// hold runs work under the claim, and releases that.
func (r Role) hold(ctx context.Context, claim *store.Claim, work func(context.Context) error) error {
	owning, stop := claim.Context(ctx)
	defer func() {
		stop(nil)
		// With a context that has ended, Release tries for a few seconds. After that the lease lapses.
		_ = r.Store.Release(owning, claim, "stepped down")
	}()
	if err := work(owning); owning.Err() == nil && claim.Err() == nil {
		return err
	}
	return nil
}

// Owner returns the host and process ID of the instance that has the role, or "" if none has.
func (r Role) Owner(ctx context.Context) (string, error) {
	record, err := r.Store.Find(ctx, r.scope().ID(key))
	return liveHolder(record), err
}

// InRecord reports whether the record is a role's, and gives the role's name and its owner, if it has one.
func InRecord(record store.Record) (name, owner string, isRole bool) {
	if record.Scope.Topic != notes.Topic(roleKind) {
		return "", "", false
	}
	return record.Scope.Tenant, liveHolder(record), true
}

func liveHolder(record store.Record) string {
	if record.LeaseLeft > 0 {
		return record.Holder
	}
	return ""
}
