package park

import (
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/engine"
)

// A Flow is one assignment of a partition. Nothing of it starts while another instance may
// have closed one of its lanes unnoticed: at first, and after a message turns out to be a letter.
type Flow struct {
	lanes *Lanes
	// doubts counts those occasions, and cleared the ones that a read of the record has followed.
	doubts, cleared atomic.Uint64
}

// NewFlow is for a partition that has just been assigned.
func (ls *Lanes) NewFlow() *Flow {
	f := &Flow{lanes: ls}
	f.doubts.Store(1)
	return f
}

// Guard makes j's failure close the lane with that ordering key, and parks j if that is closed.
// Its message must be a [Message].
func (f *Flow) Guard(orderingKey string, j *engine.Job) {
	g := &guard{flow: f, mode: j.Mode, orderingKey: orderingKey}
	j.Mode, j.Guard = g, g
}

// clearDoubts reads the record for the jobs' flows.
func (ls *Lanes) clearDoubts(w *engine.Worker) {
	doubts := map[*Flow]uint64{}
	for _, j := range w.Jobs {
		f := guardOf(j).flow
		doubts[f] = f.doubts.Load()
	}
	if _, err := ls.load(ls.engine.Working); err != nil {
		delayLanes(w.Jobs)
		return
	}
	for f, cleared := range doubts {
		f.cleared.Store(cleared)
	}
}

// A guard stands between one job and its mode. Whoever may use the job may use it.
type guard struct {
	flow        *Flow
	mode        engine.Mode
	orderingKey string
	// id is the lane's, once that has been needed.
	id string
	// waitingSince is when the job began to wait for its lane to finish.
	waitingSince time.Time
}

func guardOf(j *engine.Job) *guard { return j.Guard.(*guard) }

func (g *guard) laneID() string {
	if g.id == "" {
		g.id = shortHash(g.orderingKey)
	}
	return g.id
}

func (g *guard) QueueFor(j *engine.Job) *engine.Queue {
	ls := g.flow.lanes
	if j.Claimed() {
		return g.mode.QueueFor(j)
	}
	if g.flow.cleared.Load() < g.flow.doubts.Load() {
		return ls.doubting
	}
	if notOpen := ls.record.latest.Load().Lanes; len(notOpen) > 0 && notOpen[g.laneID()] != nil {
		return ls.parking
	}
	return g.mode.QueueFor(j)
}

func (g *guard) Close(j *engine.Job, storeLetter func(lane string) error) error {
	return g.flow.lanes.closeLane(g.laneID(), j, storeLetter)
}

func (g *guard) MetLetter() { g.flow.doubts.Add(1) }
