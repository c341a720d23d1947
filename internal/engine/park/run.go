package park

import (
	"context"
	"time"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/engine"
)

// discardEvery is how often a run removes the letters that it has finished.
const discardEvery = 100 * time.Millisecond

// A run takes some letters of one lane through the engine, as a partition of its own.
// It is the [engine.Guard] of their jobs.
type run struct {
	lanes     *Lanes
	lane      string
	partition *engine.Partition
}

// Close ends the run at a letter that has failed.
func (r *run) Close(j *engine.Job, storeLetter func(lane string) error) error {
	err := r.lanes.closeLane(r.lane, j, storeLetter)
	if err == nil {
		r.partition.Stop()
	}
	return err
}

// MetLetter ends the run at a letter that has failed under another releaser.
func (r *run) MetLetter() { r.partition.Stop() }

// runLetters runs the letters in turn, and reports whether all have finished and been removed.
func (r *releaser) runLetters(ctx context.Context, s *survey, letters []*Letter) bool {
	guard := &run{lanes: r.Lanes, lane: s.id, partition: r.engine.AssignLocal()}
	defer context.AfterFunc(ctx, guard.partition.Stop)()
	defer guard.partition.Stop()

	finished, left := make(chan *Letter, len(letters)), len(letters)
	for _, l := range letters {
		orderingKey, j := l.Content.Replay(string(s.lane.Approved[l.ID]), func() { finished <- l })
		if j == nil {
			finished <- l
			continue
		}
		if r.Park {
			// The lane's arrivals may be waiting under its own key, for these letters.
			orderingKey, j.Guard = "\x00semel: released from "+s.id, guard
		}
		guard.partition.Add(orderingKey, j)
	}
	clear(letters) // so that each is freed once it is removed

	for stopped := false; left > 0 && !stopped; {
		select {
		case <-guard.partition.Drained():
			stopped = true
		case <-r.engine.Working.Done():
			return false
		case <-time.After(discardEvery):
		}
		batch := make([]*Letter, len(finished))
		for i := range batch {
			batch[i] = <-finished
		}
		if left -= len(batch); !r.discard(ctx, batch) {
			return false
		}
	}
	return !guard.partition.Stopped() // The last letter may be the one that failed.
}

// discard removes letters that have run. One that stays is a duplicate to the next run.
func (r *releaser) discard(ctx context.Context, letters []*Letter) bool {
	for tries := 1; len(letters) > 0; tries++ {
		bounded, cancel := context.WithTimeout(r.engine.Working, brokerTimeout)
		err := r.letters.Discard(bounded, letters)
		cancel()
		if err == nil {
			break
		}
		r.engine.Outages.ReportTry(removalPart, err)
		if !backoff.Sleep(ctx, backoff.After(tries)) {
			return false
		}
	}
	r.engine.Outages.Report(removalPart, nil)
	return true
}
