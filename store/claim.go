package store

import (
	"context"
	"crypto/rand"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store/driver"
)

// A Scope is the space in which a key is unique: the Name of the consumer or service, the
// Topic, subject or route, and an optional Tenant. Its method ID gives a key's [ID].
type Scope = keys.Scope

// An ID is the 16 bytes that name the record of one key in one scope. It is the same on
// every attempt and in every process, so it suits a downstream idempotency key.
type ID = driver.ID

// NewKey returns a random key for a producer to send with a message, and with
// every resend of it.
func NewKey() string { return rand.Text() }

// A Request asks for the Key in a Scope. A Fingerprint is optional, and Lease and
// Retention default to the store's.
type Request = keys.Request

// An Answer is the store's reply to a [Request]. Its Status says what else is set.
type Answer = keys.Answer

// Status is the gist of an [Answer]. The zero Status is no answer.
type Status = keys.Status

const (
	// Acquired means that the caller holds the answer's Claim, and should do the work.
	Acquired = keys.Acquired
	// Busy means that another holder has the key, and may still fail. Ask again within Wait.
	Busy = keys.Busy
	// Done means that the work was done Age ago, with the same payload, and gave Result.
	Done = keys.Done
	// Mismatch means that the key was done with another payload.
	Mismatch = keys.Mismatch
)

// A Claim is a tentative hold on a key, which the store renews until it is committed or
// released. ID, Fence and Reclaimed are as in [Work]. Err is [ErrLeaseLost] once it is
// lost, and Context gives the work a context that ends then.
type Claim = keys.Claim

// Claim asks for a key, for code that [Do] doesn't fit. After an error it holds nothing.
func (s *Store) Claim(ctx context.Context, req Request) (Answer, error) {
	return s.keys().Claim(ctx, req)
}

// Extend renews the claim now, which the store otherwise does by itself. It
// returns [ErrLeaseLost] if the key is no longer the caller's.
func (s *Store) Extend(ctx context.Context, c *Claim) error { return s.keys().Extend(ctx, c) }

// Commit records the key as done, with an optional result, and ends the claim.
// It rides out an outage for as long as ctx lives and a few seconds more.
//
// The answer holds the result that stands, which is another's if that holder
// committed first. The error is [ErrLeaseLost] if another holder is still at work,
// and [ErrResultTooLarge] if the key is done without its result.
func (s *Store) Commit(ctx context.Context, c *Claim, result []byte) (Answer, error) {
	return s.keys().Commit(ctx, c, result)
}

// Release gives the key up, so that the next claim acquires it, and keeps the start of
// reason for operators. It treats its context as Commit does.
func (s *Store) Release(ctx context.Context, c *Claim, reason string) error {
	return s.keys().Release(ctx, c, reason)
}
