package nats

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/notes"
	"github.com/semel-go/semel/internal/owner"
	"github.com/semel-go/semel/store"
)

// Each shard is a durable that reads every message, and acknowledges those of the other
// shards' lanes at once. Each number of shards has durables of its own. Those of two
// numbers can be read side by side during a deploy: every reader goes in stream order,
// and the keys let one handler run each message.

// maxShards bounds the traffic, since every shard is sent every message.
const maxShards = 64

var shardSuffix = regexp.MustCompile(`^_shard\d+of([1-9]\d?)$`)

// divided returns the durables of that many shards. A single shard is d itself.
func (d durable) divided(count int) []durable {
	shards := slices.Repeat([]durable{d}, count)
	if count > 1 {
		for i := range shards {
			shards[i].name = fmt.Sprintf("%s_shard%dof%d", d.name, i+1, count)
		}
	}
	return shards
}

// shardCounts returns each number of shards that has a durable among the names.
func shardCounts(names []string, undivided string) (counts []int) {
	for _, name := range names {
		if suffix, ok := strings.CutPrefix(name, undivided); ok && suffix == "" {
			counts = append(counts, 1)
		} else if match := shardSuffix.FindStringSubmatch(suffix); ok && match != nil {
			count, _ := strconv.Atoi(match[1]) // the pattern allows only digits
			counts = append(counts, count)
		}
	}
	slices.Sort(counts)
	return slices.Compact(counts)
}

// A sharding is the durables that a consumer reads, and what it read before.
type sharding struct {
	undivided durable
	count     int
	// earlier has the other numbers of shards that still have durables.
	earlier []int
	sub     consumer.Subscription
}

// shardsNote is set once a consumer has had shards. It spares all the others a listing
// of the stream's consumers, and the permission for that.
func (s sharding) shardsNote() notes.Note {
	return notes.Note{Store: s.sub.Store, Consumer: s.sub.Name, Kind: "shards", Key: s.undivided.path(), Keep: store.Forever}
}

// planShards refuses shards that can't be had, and finds the durables of other numbers.
func (s *Source) planShards(ctx context.Context, js jetstream.JetStream, stream jetstream.StreamConfig, sub consumer.Subscription) (sharding, error) {
	d, count := durable{js: js, stream: stream, name: durableName(sub.Name), subjects: s.config.Subjects}, s.config.Shards
	plan := sharding{undivided: d, count: max(count, 1), sub: sub}
	switch {
	case count < 0 || count > maxShards:
		return plan, fmt.Errorf("Config.Shards is %d: give 0 to %d", count, maxShards)
	case count > 1 && sub.OrderBy == nil:
		return plan, errors.New("Config.Shards divides the lanes of consumer.Config.OrderBy, which asks for no order: " +
			"set it, to consumer.BySubject for example, or leave Shards out, and the instances share one durable")
	case count > 1 && d.stream.Retention == jetstream.WorkQueuePolicy:
		return plan, fmt.Errorf("stream %q has work-queue retention, which lets one durable read a subject, so it can't have Config.Shards: "+
			"leave that out, or use a stream with limits or interest retention", d.stream.Name)
	case count <= 1 && sub.Store == nil:
		return plan, nil
	case count <= 1:
		if had, err := plan.shardsNote().Read(ctx); err != nil || len(had) == 0 {
			return plan, err
		}
	}

	names, err := durablesOn(ctx, d.js, d.stream.Name)
	if err != nil {
		return plan, err
	}
	plan.earlier = slices.DeleteFunc(shardCounts(names, d.name), func(other int) bool { return other == plan.count })
	missing := slices.DeleteFunc(plan.durables(), func(d durable) bool { return slices.Contains(names, d.name) })
	if limit := d.stream.MaxConsumers; limit > 0 && len(names)+len(missing) > limit {
		return plan, fmt.Errorf("stream %q has MaxConsumers %d and %d consumers, and Config.Shards needs %d more: raise the limit, or use fewer shards",
			d.stream.Name, limit, len(names), len(missing))
	}
	return plan, nil
}

func (s sharding) durables() []durable { return s.undivided.divided(s.count) }

// earlierProgress returns the sequence through which the durables of another number
// have settled every message, and the highest one that any of them has delivered.
func (s sharding) earlierProgress(ctx context.Context) (settled, delivered uint64, err error) {
	for _, count := range s.earlier {
		floors := make([]uint64, count)
		for i, d := range s.undivided.divided(count) {
			info, err := d.find(ctx)
			if _, unfit := errors.AsType[unsafeError](err); unfit || isMissing(err) {
				continue // It vouches for nothing.
			} else if err != nil {
				return 0, 0, err
			}
			if floors[i] = info.AckFloor.Stream; info.NumAckPending == 0 {
				floors[i] = info.Delivered.Stream
			}
			delivered = max(delivered, info.Delivered.Stream)
		}
		settled = max(settled, slices.Min(floors))
	}
	return settled, delivered, nil
}

// bind finds the durables, or creates them after what the earlier ones have settled.
func (s sharding) bind(ctx context.Context) ([]*input, error) {
	if s.count > 1 {
		if err := s.shardsNote().Update(ctx, func([]byte) []byte { return []byte(strconv.Itoa(s.count)) }); err != nil {
			return nil, err
		}
	}
	settled, _, err := s.earlierProgress(ctx)
	if err != nil {
		return nil, err
	}
	var inputs []*input
	for i, d := range s.durables() {
		d.after = settled
		in := &input{part: "fetch", losses: newLossCheck(s.sub, d), shard: newShard(s.sub, d, i, s.count)}
		if in.binding, err = d.bind(ctx, s.sub); err != nil {
			return nil, err
		}
		in.shard.settledAt = in.info.TimeStamp
		if s.count > 1 {
			in.part = fmt.Sprint("fetch shard ", i+1)
			if err := in.shard.checkSameLanes(ctx, in.binding); err != nil {
				return nil, err
			}
		}
		inputs = append(inputs, in)
	}

	// An interest stream has removed what was acknowledged before these durables were there.
	_, delivered, err := s.earlierProgress(ctx)
	for _, in := range inputs {
		in.losses.ignoreThrough = int64(delivered)
	}
	for _, count := range s.earlier {
		s.sub.Logger.WarnContext(ctx, "semel: another number of shards has left durables; delete them once no instance reads them, "+
			"since an interest stream keeps every message for them", "stream", s.undivided.stream.Name, "first", s.undivided.divided(count)[0].name, "durables", count)
	}
	return inputs, err
}

// owners has a finding for each durable that has an owner or needs one.
func (s sharding) owners(ctx context.Context) (findings []store.Finding) {
	if s.sub.Store == nil {
		return nil
	}
	for _, count := range append([]int{s.count}, s.earlier...) {
		for _, d := range s.undivided.divided(count) {
			instance, err := owner.Role{Store: s.sub.Store, Consumer: s.sub.Name, Name: d.path()}.Owner(ctx)
			if instance == "" && count > 1 && count == s.count {
				instance = "none"
			}
			if instance != "" || err != nil {
				findings = append(findings, store.Finding{Check: fmt.Sprintf("owner of %s: %s", d.path(), instance), Err: err})
			}
		}
	}
	return findings
}
