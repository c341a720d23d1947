package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
)

// A replayOrder puts each partition's letters in the order of their offsets, which is every
// lane's order whatever the ordering key. They are stored in the order in which they failed.
type replayOrder struct {
	// partitions has the partition of each letter, as they were listed.
	partitions []partition
	letters    map[partition][]plannedLetter
}

type partition struct {
	stream string
	number int
}

type plannedLetter struct {
	id     string
	offset int64
	size   int
}

func (o *replayOrder) add(l *consumer.Letter) {
	if o.letters == nil {
		o.letters = map[partition][]plannedLetter{}
	}
	at := l.Message.Position
	p := partition{at.Stream, at.Partition}
	o.partitions, o.letters[p] = append(o.partitions, p), append(o.letters[p], plannedLetter{l.ID, at.Offset, sizeOf(l)})
}

// plan keeps the partitions interleaved as they were listed, so that few letters come out of turn.
func (o *replayOrder) plan() []plannedLetter {
	for _, letters := range o.letters {
		slices.SortStableFunc(letters, func(a, b plannedLetter) int { return cmp.Compare(a.offset, b.offset) })
	}
	plan := make([]plannedLetter, len(o.partitions))
	for i, p := range o.partitions {
		plan[i], o.letters[p] = o.letters[p][0], o.letters[p][1:]
	}
	*o = replayOrder{} // The plan has it all now, and it may be large.
	return plan
}

// each calls visit with the letters in order, up to limit unless that is zero. It passes over
// those that have gone meanwhile.
func (o *replayOrder) each(ctx context.Context, letters consumer.DeadLetters, limit int, visit func(*consumer.Letter) error) (err error) {
	plan := o.plan()
	if limit > 0 {
		plan = plan[:min(limit, len(plan))]
	}
	for len(plan) > 0 && err == nil {
		plan, err = visitInOrder(ctx, letters, plan, visit)
	}
	return err
}

// visitInOrder makes one listing, and returns what is left of the plan. A letter that comes before
// its turn is held if that is near, and is otherwise left for the next listing.
func visitInOrder(ctx context.Context, letters consumer.DeadLetters, plan []plannedLetter, visit func(*consumer.Letter) error) ([]plannedLetter, error) {
	turns, bytesBefore := make(map[string]int, len(plan)), make([]int, len(plan)+1)
	for turn, p := range plan {
		turns[p.id], bytesBefore[turn+1] = turn, bytesBefore[turn]+p.size
	}
	next, held, listed := 0, map[int]*consumer.Letter{}, make([]bool, len(plan))
	advance := func(pastMissing bool) error {
		for ; next < len(plan) && (held[next] != nil || pastMissing && !listed[next]); next++ {
			if l := held[next]; l != nil {
				if err := visit(l); err != nil {
					return err
				}
				delete(held, next)
			}
		}
		return nil
	}
	for l, err := range letters.List(ctx) {
		if errors.Is(err, letter.ErrUnreadable) {
			continue // The first listing has reported it.
		} else if err != nil {
			return nil, err
		}
		turn, planned := turns[l.ID]
		if !planned || turn < next {
			continue
		}
		if listed[turn] = true; bytesBefore[turn]-bytesBefore[next] < maxHeldBytes {
			held[turn] = l
		}
		if err := advance(false); err != nil || next == len(plan) {
			return nil, err
		}
	}
	err := advance(true)
	return slices.DeleteFunc(plan[next:], func(p plannedLetter) bool { return !listed[turns[p.id]] }), err
}
