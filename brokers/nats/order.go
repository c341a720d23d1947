package nats

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/owner"
	"github.com/semel-go/semel/retry"
)

// To keep order, a durable has one owner. That first gets every unacknowledged message,
// and hands them to the engine in stream order. From then on the server must number its
// deliveries without a gap, or else the owner starts over. So no instance passes a
// message that isn't settled, and the keys' claims hold a lane to one handler at a
// time, even while an earlier owner is still at work.

// The reasons to start over.
var (
	errGap   = errors.New("a message went to another reader, or was lost")
	errReset = errors.New("the durable was reset")
	// errInterrupted explains any gap that may have come with it.
	errInterrupted = errors.New("the connection or the server failed")
	errNoMoreGaps  = errors.New("the other reader seems to have gone")
)

func startsOver(err error) bool {
	return errors.Is(err, errGap) || errors.Is(err, errReset) || errors.Is(err, errInterrupted) || errors.Is(err, errNoMoreGaps)
}

const (
	// tooManyGaps is more than an owner that was frozen or cut off causes for its successor.
	tooManyGaps = 8
	// gapMemory is the time without a gap after which the earlier ones are forgotten.
	gapMemory = 10 * time.Minute
)

// readAsOwner reads the durables that this instance gets, until ctx ends.
func (f *feed) readAsOwner(ctx context.Context) {
	group := owner.Group{Store: f.sub.Store, Consumer: f.sub.Name, Lease: f.sub.Lease}
	for _, in := range f.sources {
		group.Names = append(group.Names, in.path())
	}
	last := -1
	group.OnChange = func(owned int, err error) {
		if err != nil || owned == last { // The store reports its own outage.
			return
		}
		if last = owned; owned > 0 {
			f.intake.StandBy("")
			f.sub.Logger.InfoContext(ctx, "semel: reading in order", "durables", owned, "of", len(f.sources))
			return
		}
		reason := fmt.Sprintf("to keep order, one instance reads each durable of stream %s, and others have them all", f.stream.Name)
		f.intake.StandBy(reason)
		f.sub.Logger.InfoContext(ctx, "semel: standing by", "because", reason, "durables", len(f.sources))
	}

	// An instance that can't reach the broker leaves the durables to those that can.
	for f.awaitBroker(ctx, true, 0) {
		reachable, withdraw := context.WithCancel(ctx)
		var watch sync.WaitGroup
		watch.Go(func() {
			defer withdraw()
			f.awaitBroker(reachable, false, f.sub.Lease)
		})
		f.fail(group.Run(reachable, f.own))
		withdraw()
		watch.Wait()
	}
}

// awaitBroker returns true once the broker has been answering, or failing to, for that long.
// It keeps the readiness of an instance that stands by, which has no reader to do that.
func (f *feed) awaitBroker(ctx context.Context, answering bool, d time.Duration) bool {
	for since := time.Now(); ; {
		err := checkConnection(f.js.Conn())
		if retry.IsPermanent(err) {
			f.fail(err)
		} else if err == nil {
			_, err = f.sources[0].lookUp(ctx)
		}
		if _, unsafe := errors.AsType[unsafeError](err); unsafe || isMissing(err) {
			err = nil // That is an answer, and the owner's reader acts on it.
		}
		if ctx.Err() != nil {
			return false
		}
		f.intake.Outage("broker", err)
		f.reportBacklog()

		wait := retryEvery
		if err == nil {
			wait = f.watchInterval()
		}
		if answering != (err == nil) {
			since = time.Now()
		} else if time.Since(since) >= d {
			return true
		}
		backoff.Sleep(ctx, wait)
	}
}

// own reads one shard for as long as this instance has it. The replays go with the first.
func (f *feed) own(ctx context.Context, shard int) error {
	var replays sync.WaitGroup
	if shard == 0 && f.replays != nil {
		replays.Go(func() { f.readInOrder(ctx, f.replays) })
	}
	f.readInOrder(ctx, f.sources[shard])
	replays.Wait()
	return nil
}

// readInOrder starts over as often as it has to. Gaps that keep coming mean a reader
// that knows no owner, and then it shares the durable, so that both keep moving.
func (f *feed) readInOrder(ctx context.Context, in *input) {
	defer in.backlog.Store(0)
	log := f.sub.Logger.With("stream", in.stream.Name, "durable", in.name)
	mode, gaps, leader := inOrder, 0, ""
	for ctx.Err() == nil {
		r, start := newReader(f, in, mode), time.Now()
		err := r.run(ctx)
		if errors.Is(err, errInterrupted) || r.leader != leader || time.Since(start) > gapMemory {
			gaps, leader = 0, r.leader
		}
		switch {
		case errors.Is(err, errNoMoreGaps):
			mode, gaps = inOrder, tooManyGaps/2
			log.InfoContext(ctx, "semel: no other reader has taken a message for a while, so order is held again")
		case !errors.Is(err, errGap) && !errors.Is(err, errReset):
		case gaps+1 >= tooManyGaps || errors.Is(err, errHeldElsewhere):
			mode = contested
			log.WarnContext(ctx, "semel: order is not held, because another reader shares the durable: "+
				"an instance of an earlier release, one without OrderBy, or one with a store of its own")
		default:
			gaps++
			log.DebugContext(ctx, "semel: starting over from the oldest unacknowledged message", "because", err)
			if errors.Is(err, errGap) {
				backoff.Sleep(ctx, ownerPullExpiry) // for an earlier owner's last pull to end
			}
		}
	}
}
