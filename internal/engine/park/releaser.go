package park

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/semel-go/semel/internal/backoff"
)

const (
	// roundEvery is the least time between two listings, and how often the record is read while a lane is being released.
	roundEvery = 100 * time.Millisecond
	// Lanes that wait for an operator are looked at after lookEvery, or lookCostFactor times as long as a listing takes.
	lookEvery      = 5 * time.Second
	lookCostFactor = 20
	// Arrivals at a finishing lane wait for finishWait, and finishCostFactor times as long as a listing takes.
	finishWait       = 2 * time.Second
	finishCostFactor = 4
	// leastBytes is what a lane may hold of its letters when other lanes have used up the budget.
	leastBytes = 32 << 10
	// stalledAfter is how long a batch may be half parked before that is logged.
	stalledAfter = 2 * time.Minute
)

// A releaser runs the letters of the lanes that may be released. A consumer has one at a time.
// If a deposed one carries on, the keys keep the two in order.
type releaser struct {
	*Lanes
	letters Letters
	// cost is how long the latest listing took, and nextLook when every lane is due again.
	cost     time.Duration
	nextLook time.Time
	// surveys has the latest survey of each lane, unless that led to a run.
	surveys map[string]*survey
	// unchangedSince has when each of those first showed its version.
	unchangedSince map[string]time.Time

	runs sync.WaitGroup
	mu   sync.Mutex
	// running has the bytes that each lane's run holds.
	running map[string]int
}

// release is the work of the role, until ctx ends.
func (ls *Lanes) release(ctx context.Context) error {
	r := &releaser{Lanes: ls, surveys: map[string]*survey{}, unchangedSince: map[string]time.Time{}, running: map[string]int{}}
	for failures := 0; ctx.Err() == nil; {
		wait, err := roundEvery, r.round(ctx)
		if ctx.Err() != nil {
			break
		}
		if ls.engine.Outages.ReportTry(releasePart, err); err != nil {
			failures++
			wait += backoff.After(failures)
		} else {
			failures = 0
		}
		backoff.Sleep(ctx, wait)
	}
	if r.runs.Wait(); r.letters != nil {
		_ = r.letters.Close() // Nothing is left to flush.
	}
	return nil
}

// round lists the letters if any lane is due, and takes each such lane a step further.
func (r *releaser) round(ctx context.Context) (err error) {
	r.mu.Lock()
	running := maps.Clone(r.running)
	r.mu.Unlock()
	look := !time.Now().Before(r.nextLook)
	before := r.record.latest.Load()
	if !look && !anyReleasing(before) {
		return nil
	}
	if before, err = r.load(ctx); err != nil {
		return err
	}
	surveys := r.due(before, running, look)
	if len(surveys) > 0 {
		if err := r.list(ctx, surveys); err != nil {
			return err
		}
		if err := r.act(ctx, surveys); err != nil {
			return err
		}
	}
	if look {
		r.nextLook = time.Now().Add(max(lookEvery, lookCostFactor*r.cost))
	}
	return nil
}

func anyReleasing(s *state) bool {
	for _, l := range s.Lanes {
		if l.Phase != closed {
			return true
		}
	}
	return false
}

// due starts a survey for each lane that isn't running, and has something new or is to be looked at.
func (r *releaser) due(s *state, running map[string]int, look bool) map[string]*survey {
	maps.DeleteFunc(r.surveys, func(id string, _ *survey) bool { return s.Lanes[id] == nil })
	maps.DeleteFunc(r.unchangedSince, func(id string, _ time.Time) bool { return r.surveys[id] == nil })
	budget, toRelease := r.engine.MaxBytes/2, 0
	var ids []string
	for id, l := range s.Lanes {
		last := r.surveys[id]
		if bytes, busy := running[id]; busy {
			budget -= bytes
		} else if l.Phase != closed && (look || last == nil || last.lane.Version != l.Version || last.lane.Phase != l.Phase) {
			ids, toRelease = append(ids, id), toRelease+1
		} else if look {
			ids = append(ids, id)
		}
	}
	surveys := map[string]*survey{}
	for _, id := range ids {
		earlier := r.surveys[id]
		if earlier != nil && (earlier.lane.Phase != closed || earlier.blocker != nil) {
			earlier = nil
		}
		surveys[id] = newSurvey(id, s.Lanes[id], earlier, max(budget/max(toRelease, 1), leastBytes))
	}
	return surveys
}

func (r *releaser) list(ctx context.Context, surveys map[string]*survey) (err error) {
	if r.letters == nil {
		if r.letters, err = r.OpenLetters(ctx); err != nil {
			r.letters = nil
			return fmt.Errorf("open the dead letters: %w", err)
		}
	}
	start := time.Now()
	for l, err := range r.letters.List(ctx) {
		if err != nil {
			return err
		}
		if s := surveys[l.Lane]; s != nil {
			s.add(l)
		}
	}
	r.cost = time.Since(start)
	return ctx.Err()
}

// act starts a run for each lane that has letters to run, and moves the others to their next phase.
func (r *releaser) act(ctx context.Context, surveys map[string]*survey) error {
	after, err := r.load(ctx)
	if err != nil {
		return err
	}
	var changes []func(*state)
	wait := finishWait + finishCostFactor*r.cost
	for id, s := range surveys {
		r.noteStall(s)
		r.surveys[id] = s
		switch now := after.Lanes[id]; {
		case s.lane.Phase == closed:
			if s.blocker == nil && s.atRest() {
				changes = append(changes, s.startReleasing)
			}
		case now == nil || now.Phase == closed: // The listing may have missed the letter that closed it.
			delete(r.surveys, id)
		case s.blocker != nil:
			changes = append(changes, s.closeAgain)
			r.engine.Logger.Warn("semel: a lane stays closed until this letter is replayed or discarded", "lane", id, "letter", s.blocker.ID)
		case s.covered > 0:
			delete(r.surveys, id)
			r.start(ctx, s, wait)
		default:
			changes = append(changes, func(now *state) { s.conclude(now, r.Park, wait) })
		}
		s.earlier, s.fronts = nil, nil
	}
	if len(changes) == 0 {
		return nil
	}
	err = r.update(func(s *state) {
		for _, change := range changes {
			change(s)
		}
	})
	if err != nil {
		clear(r.surveys)
	}
	return err
}

// noteStall logs a lane whose last batch was cut short, and has not been delivered again.
func (r *releaser) noteStall(s *survey) {
	last := r.surveys[s.id]
	if last == nil || last.lane.Version != s.lane.Version || s.lane.Phase == closed || !s.lane.isParking() {
		r.unchangedSince[s.id] = time.Now()
	} else if time.Since(r.unchangedSince[s.id]) > stalledAfter {
		r.unchangedSince[s.id] = time.Now()
		r.engine.Logger.Warn("semel: a lane can't open, as an instance stopped while parking its messages; "+
			"it goes on when those are delivered again, or its next message arrives", "lane", s.id)
	}
}

func (r *releaser) start(ctx context.Context, s *survey, wait time.Duration) {
	letters, bytes := s.next(), 0
	for _, l := range letters {
		bytes += l.Size
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running[s.id] = bytes
	r.runs.Go(func() {
		all := len(letters) == s.covered
		if r.runLetters(ctx, s, letters) && all {
			_ = r.update(func(now *state) { s.conclude(now, r.Park, wait) }) // Otherwise the next round does it.
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.running, s.id)
	})
}

// unchanged returns the lane, if it can have no letter or approval that the survey missed.
func (s *survey) unchanged(now *state) *lane {
	if l := now.Lanes[s.id]; l != nil && l.Version == s.lane.Version {
		return l
	}
	return nil
}

// startReleasing is for a lane whose failed letters have all been discarded.
func (s *survey) startReleasing(now *state) {
	if l := now.Lanes[s.id]; l != nil && l.Phase == closed {
		l.Phase = releasing // The next survey finds any failure that has come since.
	}
}

// closeAgain is for a lane that has a blocker. If the lane has gained an approval, that may be the blocker's.
func (s *survey) closeAgain(now *state) {
	l := now.Lanes[s.id]
	if l == nil {
		return
	}
	if _, approved := l.Approved[s.blocker.ID]; !approved {
		l.Phase = closed
	}
	for id := range s.lane.Approved {
		if !slices.Contains(s.approved, id) {
			delete(l.Approved, id)
		}
	}
}

// conclude is for a lane whose covered letters are all gone. It opens unless more have come.
func (s *survey) conclude(now *state, parks bool, wait time.Duration) {
	l := s.unchanged(now)
	switch {
	case l == nil || parks && l.isParking():
		if l = now.Lanes[s.id]; l != nil && l.Phase == releasing {
			l.Phase, l.WaitMillis = finishing, wait.Milliseconds()
		}
	case len(s.beyond) > 0: // No batch is under way, so these are complete too. They outlived their marks.
		for _, last := range s.beyond {
			now.touch(s.id, releasing).markStored(last)
		}
	default:
		delete(now.Lanes, s.id)
	}
}
