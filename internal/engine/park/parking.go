package park

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/retry"
)

// putsAtOnce is enough for a broker to store letters in large batches.
const putsAtOnce = 256

var errParked = errors.New("an earlier message with its ordering key is a dead letter")

// An arrival is the front of a lane that isn't open, on its way to the letters.
type arrival struct {
	lane string
	jobs []*engine.Job
	// answers has what the store said of each job's key.
	answers []keys.Answer
	// positions has where the jobs are, and unsettled those of them that need a letter.
	positions []Position
	unsettled []*engine.Job
	// waitedEnough reports that the lane has been finishing for too long.
	waitedEnough bool
	admitted     bool
}

// park makes letters of the jobs whose lanes aren't open. The others go back to their mode.
func (ls *Lanes) park(w *engine.Worker) {
	if err := ls.tryToPark(w.Jobs); err != nil {
		delayLanes(w.Jobs)
	}
}

func (ls *Lanes) tryToPark(jobs []*engine.Job) error {
	ctx := ls.engine.Working
	answers, err := ls.engine.Store.Peek(ctx, requestsOf(jobs)...)
	if err != nil {
		return err
	}
	s, err := ls.load(ctx)
	if err != nil {
		return err
	}
	var arrivals []*arrival
	for _, jobs := range byLane(jobs) {
		if a := arrivalOf(s, jobs, answers[:len(jobs)]); a != nil {
			arrivals = append(arrivals, a)
		}
		answers = answers[len(jobs):]
	}
	if arrivals, err = ls.admit(arrivals); err != nil || len(arrivals) == 0 {
		return err
	}
	return ls.store(arrivals)
}

// arrivalOf returns what can be parked now of one lane's jobs, if anything.
func arrivalOf(s *state, jobs []*engine.Job, answers []keys.Answer) *arrival {
	head := guardOf(jobs[0])
	l := s.Lanes[head.laneID()]
	if l == nil {
		return nil
	}
	a := &arrival{lane: head.laneID(), jobs: jobs, answers: answers, waitedEnough: head.hasWaitedFor(l)}
	// Whoever holds a key may be running it, or making it the letter that closed the lane.
	if busy := slices.IndexFunc(answers, func(a keys.Answer) bool { return a.Status == keys.Busy }); busy >= 0 {
		a.jobs = jobs[:busy]
	}
	if len(a.jobs) == 0 || jobs[0].Stopped() || l.Phase == finishing && !a.waitedEnough {
		jobs[0].Delay()
		return nil
	}
	for i, j := range a.jobs {
		if a.positions = append(a.positions, positionOf(j)); !answers[i].Settled() {
			a.unsettled = append(a.unsettled, j)
		}
	}
	return a
}

// hasWaitedFor reports whether the job has given a finishing lane its time. Waiting any longer,
// for a slow handler or a dead releaser, would let the lane's backlog hold up other lanes.
func (g *guard) hasWaitedFor(l *lane) bool {
	if l.Phase != finishing {
		return false
	}
	if g.waitingSince.IsZero() {
		g.waitingSince = time.Now()
	}
	return time.Since(g.waitingSince).Milliseconds() > l.WaitMillis
}

// admit returns the arrivals that the record allows to be parked.
func (ls *Lanes) admit(arrivals []*arrival) ([]*arrival, error) {
	if len(arrivals) == 0 {
		return nil, nil
	}
	err := ls.update(func(s *state) {
		for _, a := range arrivals {
			a.admitted = len(a.unsettled) == 0 || s.beginParking(a.lane, a.positions, a.waitedEnough)
		}
	})
	return slices.DeleteFunc(arrivals, func(a *arrival) bool {
		if !a.admitted {
			a.jobs[0].Delay()
		}
		return !a.admitted
	}), err
}

// store makes the letters, moves the marks, notes the deliveries in their keys and acknowledges.
func (ls *Lanes) store(arrivals []*arrival) error {
	if err := ls.putLetters(arrivals); err != nil {
		return err
	}
	var parked []*engine.Job
	for _, a := range arrivals {
		parked = append(parked, a.unsettled...)
	}
	err := ls.update(func(s *state) {
		for _, a := range arrivals {
			s.endParking(a.lane, a.positions, len(a.unsettled) > 0)
		}
	})
	if err == nil {
		err = ls.engine.Store.NoteParked(ls.engine.Working, requestsOf(parked)...)
	}
	if err != nil {
		return err
	}
	for _, a := range arrivals {
		for i, j := range a.jobs {
			ls.engine.FinishParked(j, a.answers[i])
		}
	}
	return nil
}

func (ls *Lanes) putLetters(arrivals []*arrival) error {
	bounded, cancel := context.WithTimeout(ls.engine.Working, brokerTimeout)
	defer cancel()
	puts, ctx := errgroup.WithContext(bounded)
	puts.SetLimit(putsAtOnce)
	for _, a := range arrivals {
		for _, j := range a.unsettled {
			puts.Go(func() error {
				return j.Message.StoreLetter(ctx, engine.Letter{Reason: engine.ReasonParked, Err: errParked, Lane: a.lane})
			})
		}
	}
	err := puts.Wait()
	if retry.IsPermanent(err) {
		ls.engine.Fail(err)
	} else if ls.engine.Working.Err() == nil {
		ls.engine.Outages.ReportTry(parkingPart, err)
	}
	return err
}

func requestsOf(jobs []*engine.Job) []keys.Request {
	requests := make([]keys.Request, len(jobs))
	for i, j := range jobs {
		requests[i] = j.Message.Request()
	}
	return requests
}
