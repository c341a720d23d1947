package park

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/semel-go/semel/internal/engine"
)

// Letters are a consumer's dead letters.
type Letters interface {
	// List yields those that belong to a lane, and ends after an error.
	List(ctx context.Context) iter.Seq2[*Letter, error]
	Discard(ctx context.Context, letters []*Letter) error
	Close() error
}

// A Letter is a dead letter of a lane.
type Letter struct {
	ID, Lane string
	// Failed reports that its message has failed, and wasn't merely parked.
	Failed   bool
	Position Position
	Replays  int
	// Size is about the memory that it takes.
	Size    int
	Content Content
}

// Content is the message in a [Letter].
type Content interface {
	// Replay returns a job, whose message is a [Message], that runs it again and then calls ack.
	// There is no job if the consumer no longer takes such messages.
	Replay(newKey string, ack func()) (orderingKey string, j *engine.Job)
}

// A survey is what one listing showed of one lane.
type survey struct {
	id string
	// lane is the state from before the listing.
	lane *lane
	// blocker is a letter that has failed and not been replayed. Nothing runs while there is one.
	blocker *Letter
	// approved has the IDs of the approved letters that are still there.
	approved []string
	// covered counts the letters within the marks, and beyond has the last of the others in each log.
	covered int
	beyond  map[string]Position

	// earlier is the survey before, if that was of a closed lane with no blocker. stillThere
	// counts the letters within its marks.
	earlier    *survey
	stillThere int

	// fronts has, for each log, the first covered letters that fit in bytesPerLog.
	fronts      map[string]*front
	bytesPerLog int
}

func newSurvey(id string, l *lane, earlier *survey, bytes int) *survey {
	return &survey{
		id: id, lane: l, earlier: earlier, beyond: map[string]Position{},
		fronts: map[string]*front{}, bytesPerLog: bytes / max(len(l.Marks), 1),
	}
}

func (s *survey) add(l *Letter) {
	if _, approved := s.lane.Approved[l.ID]; approved {
		s.approved = append(s.approved, l.ID)
	} else if l.Failed {
		s.blocker, s.fronts = l, nil
	}
	at := l.Position
	if s.earlier != nil && s.earlier.lane.covers(at) {
		s.stillThere++
	}
	if !s.lane.covers(at) {
		if last, found := s.beyond[at.Log]; !found || last.Offset < at.Offset {
			s.beyond[at.Log] = at
		}
		return
	}
	if s.covered++; s.lane.Phase == closed || s.blocker != nil {
		return
	}
	if s.fronts[at.Log] == nil {
		s.fronts[at.Log] = &front{limit: s.bytesPerLog}
	}
	s.fronts[at.Log].add(l)
}

// atRest reports that no letter has gone since the earlier survey, so nobody is discarding them.
func (s *survey) atRest() bool { return s.earlier != nil && s.stillThere == s.earlier.covered }

// next returns the first letters in the order in which they run: by offset within a log, and by
// time between logs.
func (s *survey) next() (letters []*Letter) {
	var fronts []*front
	for _, log := range slices.Sorted(maps.Keys(s.fronts)) {
		s.fronts[log].trim()
		fronts = append(fronts, s.fronts[log])
	}
	for len(fronts) > 0 {
		f := slices.MinFunc(fronts, func(a, b *front) int { return a.letters[0].Position.Time.Compare(b.letters[0].Position.Time) })
		if letters, f.letters = append(letters, f.letters[0]), f.letters[1:]; len(f.letters) > 0 {
			continue
		}
		if f.cut != nil {
			break
		}
		fronts = slices.DeleteFunc(fronts, func(other *front) bool { return other == f })
	}
	s.fronts = nil
	return letters
}

// A front keeps the first letters of one log, at least one, from a listing in any order.
type front struct {
	letters      []*Letter
	bytes, limit int
	// cut is the first letter that didn't fit.
	cut *Letter
}

func inLogOrder(a, b *Letter) int {
	return cmp.Or(cmp.Compare(a.Position.Offset, b.Position.Offset), cmp.Compare(a.Replays, b.Replays))
}

func (f *front) add(l *Letter) {
	if f.cut != nil && inLogOrder(l, f.cut) >= 0 {
		return
	}
	if f.letters, f.bytes = append(f.letters, l), f.bytes+l.Size; f.bytes > 2*f.limit {
		f.trim()
	}
}

func (f *front) trim() {
	slices.SortFunc(f.letters, inLogOrder)
	for last := len(f.letters) - 1; last > 0 && f.bytes > f.limit; last-- {
		l := f.letters[last]
		f.cut, f.bytes = &Letter{Position: l.Position, Replays: l.Replays}, f.bytes-l.Size
		f.letters = slices.Delete(f.letters, last, last+1)
	}
}
