package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

const tidyEvery = 250 * time.Millisecond

// replays unwraps the records of one partition of the replay topic, and clears
// them away once they are settled.
type replays struct {
	*partition
	trimmed   position
	forbidden bool // to trim

	settling sync.Mutex
	settled  []*splitReceipt
}

// A splitReceipt is for a replay that has parts, which go before its record does.
type splitReceipt struct {
	replays *replays
	record  consumer.Receipt
	parts   []letter.Part
}

func (s *splitReceipt) Ack() {
	s.replays.settling.Lock()
	defer s.replays.settling.Unlock()
	s.replays.settled = append(s.replays.settled, s)
}

// deliver hands over the original that raw holds.
func (r *replays) deliver(ctx context.Context, raw consumer.Message) error {
	defer r.report("replay", nil)
	inbox := letter.ReplayReader{Subscription: r.member.sub, Parts: r.member.letters, Sink: r.member.feed}
	var replay letter.Replay
	err := persist(ctx, store.Forever, func() (err error) {
		if replay, err = inbox.Open(ctx, raw); retry.IsPermanent(err) {
			return fatal{err}
		}
		r.report("replay", err)
		return err
	})
	if err != nil || replay.Message == nil {
		return err
	}
	receipt := r.tracker.Track(raw.Position.Offset)
	if len(replay.Parts) > 0 {
		receipt = &splitReceipt{r, receipt, replay.Parts}
	}
	r.intake.deliver(*replay.Message, receipt)
	return nil
}

// tidy works until ctx ends. What may yet succeed is left for the next round.
func (r *replays) tidy(ctx context.Context) {
	defer r.report("replay parts", nil)
	for backoff.Sleep(ctx, tidyEvery) {
		r.report("replay parts", r.removeParts(ctx))
		_ = r.trim(ctx)
	}
}

func (r *replays) removeParts(ctx context.Context) error {
	r.settling.Lock()
	settled := r.settled
	r.settling.Unlock()
	var keys []string
	for _, s := range settled {
		keys = appendPartKeys(keys, s.parts)
	}
	if err := r.member.letters.remove(ctx, keys); err != nil {
		return fmt.Errorf("remove the parts of a settled replay: %w", err)
	}
	for _, s := range settled {
		s.record.Ack()
	}
	r.settling.Lock()
	defer r.settling.Unlock()
	r.settled = slices.Delete(r.settled, 0, len(settled))
	return nil
}

// trim deletes the settled replays. The topic expires nothing, so they would
// otherwise outlive their keys, and run again if the group lost its offsets.
func (r *replays) trim(ctx context.Context) error {
	committed := *r.committed.Load()
	if committed.Offset <= 0 || committed == r.trimmed || r.forbidden {
		return nil
	}
	l, err := r.member.latest.Load().leader(r.partitionID)
	if err == nil {
		err = r.member.cluster.deleteBefore(ctx, r.partitionID, l, committed)
	}
	if r.forbidden = isFatal(err) || notOffered(err); r.forbidden {
		r.member.sub.Logger.WarnContext(ctx, "semel: settled replays stay in their topic; allow this user to Delete from it, if the service can",
			"topic", r.topic, "error", err)
	} else if err == nil {
		r.trimmed = committed
	}
	return err
}

// deleteBefore deletes the records before a position that was read from l's topic. Kafka deletes
// by name and offset alone, so it first makes sure of the log. It can't rule out that
// the topic is replaced between that check and the deletion.
func (c *cluster) deleteBefore(ctx context.Context, id partitionID, l leader, before position) error {
	cut, _, err := c.findCut(ctx, id, l, before)
	if err = cmp.Or(err, c.confirm(ctx, id, l)); cut || err != nil {
		return errors.Join(errors.New("the log may have been cut or replaced"), err)
	}
	deleted, err := c.admin.DeleteRecords(ctx, kadm.Offsets{id.topic: {id.index: {Topic: id.topic, Partition: id.index, At: before.Offset}}})
	return cmp.Or(err, deleted.Error())
}
