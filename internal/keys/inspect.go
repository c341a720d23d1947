package keys

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/semel-go/semel/store/driver"
)

// A Record is what the store knows of a key.
type Record struct {
	ID    driver.ID
	State State
	// Scope has any part over 256 bytes shortened.
	Scope Scope
	// Age is the time since the record was last written.
	Age   time.Duration
	Fence uint64
	// Abandoned counts the claims on the key that lapsed.
	Abandoned uint64

	// Holder is the host and process ID that has claimed the key.
	Holder string
	// LeaseLeft is the time until a claim lapses: zero or less if it has.
	LeaseLeft time.Duration
	// Reason is why the key was released.
	Reason string
	// DeadLetters counts the deliveries of the key that became dead letters, up to 64.
	DeadLetters int
	// Result is what was committed.
	Result []byte

	// Due reports that the record awaits purging. Search and Records set it.
	Due bool
}

func (v *view) public(id driver.ID) Record {
	if v.state == StateMissing || v.state == stateForgotten {
		return Record{ID: id}
	}
	r := Record{
		ID: id, State: v.state, Scope: v.scope, Age: v.age, Fence: v.fence,
		Abandoned: v.abandoned, DeadLetters: len(v.deadLetters),
	}
	switch v.state {
	case StateClaimed:
		r.Holder, r.LeaseLeft = string(v.detail), v.lease-v.age
	case StateReleased:
		r.Reason = string(v.detail)
	default:
		r.Result = bytes.Clone(v.detail)
	}
	return r
}

// Find returns the record with that ID.
func (s *Store) Find(ctx context.Context, id driver.ID) (Record, error) {
	v, err := s.read(ctx, id)
	if errors.Is(err, ErrForeignData) {
		return Record{ID: id}, nil
	}
	if err != nil {
		return Record{}, fmt.Errorf("store: find: %w", err)
	}
	return v.public(id), nil
}

// Search returns the records that the named consumer has for key, under every
// topic and tenant.
func (s *Store) Search(ctx context.Context, name, key string) ([]Record, error) {
	name = boundedPart(name)
	sample := Scope{Name: name}.hash(key)
	var found []Record
	for r, err := range s.scan(ctx, sample[:driver.IDPrefixSize]) {
		if err != nil {
			return nil, err
		}
		if r.Scope.Name == name && r.Scope.hash(key) == r.ID {
			found = append(found, r)
		}
	}
	return found, nil
}

// Records yields every record in the store, of all consumers, in no order.
func (s *Store) Records(ctx context.Context) iter.Seq2[Record, error] {
	return s.scan(ctx, nil)
}

func (s *Store) scan(ctx context.Context, prefix []byte) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for entry, err := range s.driver.Scan(ctx, prefix) {
			var v view
			if err == nil {
				v, err = viewOf(entry.ID, entry)
			}
			if err != nil && !errors.Is(err, ErrForeignData) {
				yield(Record{}, fmt.Errorf("store: scan: %w", err))
				return
			}
			r := v.public(entry.ID)
			r.Due = entry.Due
			if r.State != StateMissing && !yield(r, nil) {
				return
			}
		}
	}
}

// Peek says how a claim for each request would be refused, and claims nothing.
// The Status is zero for a key that could be acquired.
func (s *Store) Peek(ctx context.Context, reqs ...Request) ([]Answer, error) {
	marks, err := s.marks(reqs)
	if err != nil {
		return nil, err
	}
	reads := make([]driver.Write, len(marks))
	for i, t := range marks {
		reads[i].ID = t.claim.id
	}
	outcomes, err := s.reads(ctx, reads)
	answers := make([]Answer, len(marks))
	for i := 0; i < len(marks) && err == nil; i++ {
		t := marks[i]
		t.seen, err = viewRead(t.claim.id, &outcomes[i])
		answers[i] = t.seen.refusal(t.claim)
	}
	if err != nil {
		return nil, fmt.Errorf("store: peek: %w", err)
	}
	return answers, nil
}
