package natskv

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/store"
)

const (
	// A replicated bucket refuses a write while a rival's is in flight, and the
	// rival's can't be read until it has landed. Swap tries for about two seconds.
	swapTries = 10

	// Routing a reply to a new subject costs the server a tenth of the write. So while
	// refusals are rare, this many writes share one, and a refusal has them all read.
	groupSize = 32
	// rarely is how many writes have to land for each that is refused.
	rarely = 128
)

var (
	errRivalInFlight = errors.New("natskv: another write to the record is still being replicated")
	errOvertaken     = fmt.Errorf("%w: another write came too soon after this one to tell if it landed", store.ErrLocked)
)

// A swap is a batch of writes on its way to their outcomes.
type swap struct {
	*driver
	writes   []store.Write
	outcomes []store.Swapped
	refusals int
}

// A group is some writes whose replies can't be told apart, except by their order.
type group struct {
	indexes []int
	// landed has the revisions of those that were written.
	landed []store.Revision
}

func (d *driver) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	s := swap{driver: d, writes: writes, outcomes: make([]store.Swapped, len(writes))}
	open := make([]int, len(writes))
	for i := range open {
		open[i] = i
	}
	size := 1
	if d.calm.Load() {
		size = groupSize
	}
	for tries := 1; ; tries, size = tries+1, 1 {
		unclear, err := s.write(ctx, open, size)
		if err == nil {
			open, err = s.readBack(ctx, unclear)
		}
		switch {
		case err != nil:
			return nil, err
		case len(open) == 0 || tries == swapTries:
			d.calm.Store(s.refusals*rarely <= len(writes))
			return s.outcomes, nil
		case !pause.For(ctx, pause.After(tries)):
			return nil, d.bucket.explain(ctx.Err())
		}
	}
}

// write publishes the writes at those indexes in groups of that size, and returns
// the groups in which any was refused.
func (s *swap) write(ctx context.Context, indexes []int, size int) (unclear []group, err error) {
	conditions := newConditions()
	replies, err := s.requests.send(ctx, len(indexes), size, func(i int, request *nats.Msg) {
		w := &s.writes[indexes[i]]
		request.Subject, request.Data = s.bucket.publishSubject(w.ID), w.Data
		request.Header = conditions.set(w.Expect, w.Keep)
	})
	if err != nil {
		return nil, s.bucket.explain(err)
	}

	revisions := make([]store.Revision, 0, len(indexes))
	for members := range slices.Chunk(indexes, size) {
		g := group{members, revisions[len(revisions):]}
		for _, reply := range replies[:len(members)] {
			revision, err := decodeAck(reply)
			if err == nil {
				g.landed = append(g.landed, revision)
			} else if err := s.noteRefusal(ctx, &g, err); err != nil {
				return nil, err
			}
		}
		replies, revisions = replies[len(members):], revisions[:len(revisions)+len(g.landed)]

		// The server stores one connection's messages in the order of their sending.
		slices.Sort(g.landed)
		if g.landed = slices.Compact(g.landed); len(g.landed) < len(g.indexes) {
			unclear = append(unclear, g)
			continue
		}
		for n, i := range g.indexes {
			s.outcomes[i] = written(g.landed[n])
		}
	}
	return unclear, nil
}

func written(revision store.Revision) store.Swapped {
	return store.Swapped{Written: true, Entry: store.Entry{Revision: revision}}
}

// noteRefusal returns an error if the refusal of one of g's writes fails the whole swap.
func (s *swap) noteRefusal(ctx context.Context, g *group, refusal error) error {
	s.refusals++
	if isConflict(refusal) {
		return nil
	}
	err := s.writeFailure(ctx, refusal)
	if !errors.Is(err, store.ErrFull) {
		return err
	}
	if len(g.indexes) == 1 { // In a larger group, the next try shows which it was.
		s.outcomes[g.indexes[0]], g.indexes = store.Swapped{Err: err}, nil
	}
	return nil
}

// readBack finds out which writes of the groups landed, and what is stored instead of
// the others. It returns those for which that is still what they expected.
func (s *swap) readBack(ctx context.Context, groups []group) (open []int, err error) {
	var ids []store.ID
	for _, g := range groups {
		for _, i := range g.indexes {
			ids = append(ids, s.writes[i].ID)
		}
	}
	entries, err := s.Read(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, g := range groups {
		open = append(open, s.settle(g, entries[:len(g.indexes)])...)
		entries = entries[len(g.indexes):]
	}
	return open, nil
}

func (s *swap) settle(g group, stored []store.Entry) (open []int) {
	overwritten := slices.ContainsFunc(g.landed, func(revision store.Revision) bool {
		return !slices.ContainsFunc(stored, func(entry store.Entry) bool { return entry.Revision == revision })
	})
	for n, i := range g.indexes {
		switch entry := stored[n]; {
		case slices.Contains(g.landed, entry.Revision):
			s.outcomes[i] = written(entry.Revision)
		case entry.Revision == s.writes[i].Expect:
			s.outcomes[i], open = store.Swapped{Entry: entry, Err: errRivalInFlight}, append(open, i)
		case overwritten:
			s.outcomes[i] = store.Swapped{Err: errOvertaken}
		default:
			s.outcomes[i] = store.Swapped{Entry: entry}
		}
	}
	return open
}

func isConflict(err error) bool {
	code := codeOf(err)
	return code == jetstream.JSErrCodeStreamWrongLastSequence || code == jetstream.JSErrCodeStreamWrongLastSequenceConstant
}
