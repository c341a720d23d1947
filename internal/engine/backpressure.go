package engine

import (
	"context"
	"time"
)

// recheckEvery is how soon a waiting partition notices room that others have
// made. Room that it makes itself wakes it at once.
const recheckEvery = 50 * time.Millisecond

// load is an amount of messages.
type load struct{ messages, bytes int }

func (l *load) add(messages, bytes int) {
	l.messages += messages
	l.bytes += bytes
}

// intake is what back-pressure goes by. It is guarded by the engine's mutex.
type intake struct {
	partitions int
	held       load
	// arrivals numbers the jobs.
	arrivals uint64
	lanes    int

	// finished counts jobs since the start of the period, and lastPace those of the one before.
	finished, lastPace int
	periodStart        time.Time
}

// pace is about how many jobs finish in a second.
func (in *intake) pace() int { return max(in.finished, in.lastPace) }

func (in *intake) tick(now time.Time) {
	if elapsed := now.Sub(in.periodStart); elapsed >= time.Second {
		in.lastPace, in.finished, in.periodStart = in.finished/int(elapsed/time.Second), 0, now
	}
}

// Room waits until the partition may take more, and says how much.
func (p *Partition) Room(ctx context.Context) (messages, bytes int, err error) {
	e := p.engine
	for logAt := time.Now().Add(blockedAfter); ; {
		if err := p.stopping.Err(); err != nil {
			return 0, 0, err
		}
		e.mu.Lock()
		e.intake.tick(time.Now())
		room := p.room()
		p.wantsRoom = room.messages == 0
		e.mu.Unlock()
		if room.messages > 0 {
			return room.messages, room.bytes, nil
		}
		if time.Now().After(logAt) {
			logAt = time.Now().Add(blockedAfter)
			p.logBlockingLane()
		}
		select {
		case <-p.roomMade:
		case <-time.After(recheckEvery):
		case <-p.stopping.Done():
		case <-ctx.Done():
			return 0, 0, ctx.Err()
		}
	}
}

// room is how much p may take now, or zero. The caller holds the mutex.
func (p *Partition) room() load {
	cfg, in := &p.engine.Config, &p.engine.intake
	partitions := max(in.partitions, 1)
	messages := share(cfg.MaxInFlight, in.held.messages, p.held.messages, partitions)
	bytes := share(cfg.MaxBytes, in.held.bytes, p.held.bytes, partitions)

	// Lanes that this instance wouldn't get to within a second are left for the others.
	appetite := 2*cfg.Concurrency + in.pace() - (in.lanes - len(p.engine.sleeping))
	if p.engine.outage.suspected { // A message that succeeds may be anywhere behind those that fail.
		appetite = cfg.MaxInFlight
	}
	// A fetch for a handful of messages costs as much as one for hundreds.
	worthFetching := min(cfg.MaxInFlight/(8*partitions), 256)

	if p.held.messages > 0 && (messages < max(worthFetching, 1) || bytes < 1 || appetite < 1) {
		return load{}
	}
	return load{max(min(messages, appetite), 1), max(bytes, 1)}
}

// share is how much more of limit a partition may take. Three quarters go to
// whoever asks, in steps small enough that all may ask at once. The last quarter
// is set aside in equal parts, so that a stuck partition can't starve the rest.
func share(limit, allHeld, ownHeld, partitions int) int {
	return max((limit-limit/4-allHeld)/partitions, limit/4/partitions-ownHeld)
}
