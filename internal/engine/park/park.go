// Package park keeps a lane's order past a dead letter.
//
// A message that fails for good closes its lane, and later ones become letters without running.
// The broker's letters are the truth of what is left. One record in the store says which lanes
// are closed. A replay only asks for a lane's release: one instance then lists the letters, runs
// them in order, removes each once it has run, and opens the lane when none is left.
package park

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/owner"
	"github.com/semel-go/semel/store"
)

const (
	// reloadEvery is how soon an instance learns of what the others have done.
	reloadEvery = 2 * time.Second
	batchSize   = 1024
	// brokerTimeout bounds one try at storing or removing a batch of letters.
	brokerTimeout = 30 * time.Second
)

// The parts that an outage is reported for.
const (
	recordPart  = "closed lanes"
	limitPart   = "closing lanes"
	parkingPart = "parking"
	releasePart = "releasing lanes"
	removalPart = "removing released letters"
)

var errFull = fmt.Errorf("no more lanes can close (the limit is %d), so failed messages wait in their lanes: "+
	"replay or discard some dead letters", MaxClosed)

// A Position is where a message is in its broker.
type Position struct {
	// Log stands for a stream's partition, within which offsets give the order.
	Log    string
	Offset int64
	Time   time.Time
}

// LogOf returns the [Position.Log] of a stream's partition.
func LogOf(stream string, partition int) string {
	return shortHash(fmt.Sprint(partition, "/", stream))
}

// A Message is a delivery that can be parked.
type Message interface {
	engine.Message
	Position() Position
}

// Config is what [Lanes] need beside the engine.
type Config struct {
	Store *store.Store
	// Park makes failures close lanes. Without it, only what is parked already is released.
	Park bool
	// OpenLetters opens the consumer's dead letters.
	OpenLetters func(context.Context) (Letters, error)
}

// Lanes is one instance's part in keeping a consumer's closed lanes.
type Lanes struct {
	Config
	engine *engine.Engine
	record *record

	doubting, parking, requests *engine.Queue
}

// New adds its queues to e. Call it before any message is delivered.
func New(e *engine.Engine, cfg Config) *Lanes {
	ls := &Lanes{Config: cfg, engine: e, record: newRecord(cfg.Store, e.Name)}
	e.ClosedLanes = ls.closedLanes
	ls.requests = e.AddQueue(&engine.Queue{Workers: 1, Batch: batchSize, Work: ls.takeRequests})
	if cfg.Park {
		ls.doubting = e.AddQueue(&engine.Queue{Workers: 1, Batch: batchSize, Work: ls.clearDoubts})
		ls.parking = e.AddQueue(&engine.Queue{Workers: 2, Batch: batchSize, Work: ls.park})
	}
	return ls
}

func (ls *Lanes) closedLanes() int { return len(ls.record.latest.Load().Lanes) }

// Run follows the record until ctx ends, and stands by to release lanes while any is closed.
// Without Park it makes one read, and no more until there is something to release.
func (ls *Lanes) Run(ctx context.Context) {
	for {
		_, err := ls.load(ctx)
		if ls.closedLanes() > 0 {
			ls.releaseUntilAllOpen(ctx)
		}
		var reload <-chan time.Time
		if ls.Park || err != nil {
			reload = time.After(reloadEvery)
		}
		select {
		case <-reload:
		case <-ls.record.changed:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return
		}
	}
}

func (ls *Lanes) releaseUntilAllOpen(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	role := owner.Role{Store: ls.Store, Consumer: ls.engine.Name, Name: "releasing lanes", Lease: ls.engine.Lease}
	ended := make(chan error)
	go func() { ended <- role.Run(ctx, ls.release) }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				ls.engine.Fail(err)
			}
			return
		case <-time.After(reloadEvery):
			if _, err := ls.load(ctx); err == nil && ls.closedLanes() == 0 {
				stop()
			}
		}
	}
}

func (ls *Lanes) load(ctx context.Context) (*state, error) {
	s, err := ls.record.load(ctx)
	ls.reportRecord(ctx, err)
	return s, err
}

func (ls *Lanes) update(change func(*state)) error {
	err := ls.record.update(ls.engine.Working, change)
	ls.reportRecord(ls.engine.Working, err)
	return err
}

func (ls *Lanes) reportRecord(ctx context.Context, err error) {
	switch {
	case ctx.Err() != nil:
	case ls.Park && (errors.Is(err, store.ErrNewerFormat) || keys.Unmendable(err)):
		ls.engine.Fail(fmt.Errorf("consumer: %w", err))
	case err == nil || ls.Park || ls.closedLanes() > 0:
		ls.engine.Outages.ReportTry(recordPart, err)
	}
}

// closeLane stores the letter of a message that has failed for good, and closes its lane.
func (ls *Lanes) closeLane(id string, j *engine.Job, storeLetter func(lane string) error) error {
	room := ls.record.latest.Load().hasRoomFor(id)
	if room {
		if err := ls.update(func(s *state) { room = s.reserve(id) }); err != nil {
			return err
		}
	}
	if !room {
		ls.engine.Outages.ReportTry(limitPart, errFull)
		return errFull
	}
	ls.engine.Outages.Report(limitPart, nil)
	if err := storeLetter(id); err != nil {
		return err
	}
	letterID, at := j.Message.LetterID(), positionOf(j)
	if err := ls.update(func(s *state) { s.close(id, letterID, at) }); err != nil {
		return err
	}
	ls.engine.Logger.Warn("semel: a lane is closed, and its later messages are parked until this letter is replayed or discarded",
		"lane", id, "letter", letterID)
	return nil
}

func positionOf(j *engine.Job) Position { return j.Message.(Message).Position() }

// delayLanes makes the lanes of a worker's jobs wait before they are tried again.
func delayLanes(jobs []*engine.Job) {
	for _, lane := range byLane(jobs) {
		lane[0].Delay()
	}
}

// byLane cuts a worker's jobs into those of each lane.
func byLane(jobs []*engine.Job) (lanes [][]*engine.Job) {
	for start, i := 0, 1; i <= len(jobs); i++ {
		if i == len(jobs) || !jobs[i].SameLane(jobs[start]) {
			lanes, start = append(lanes, jobs[start:i]), i
		}
	}
	return lanes
}
