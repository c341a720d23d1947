package group

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
)

// A heartbeat is also how a member hears of a rebalance, which the whole group
// waits for, so it is more frequent than the session needs.
const heartbeatEvery = 250 * time.Millisecond

// ErrEvicted says that the partitions may have another owner by now.
var ErrEvicted = errors.New("no longer a member of the group")

// KeepAlive sends heartbeats until ctx ends, also through a rebalance, and gives
// report the outcome of each. It returns an [ErrEvicted] when the broker says so,
// and when it has been out of touch for a session by this process's clock, as
// after a freeze.
func (g *Generation) KeepAlive(ctx context.Context, report func(error)) error {
	req := &heartbeat.Request{GroupID: g.member.config.Group, GenerationID: g.id, MemberID: g.memberID}
	expiry := time.Now().Add(g.session)
	for {
		select {
		case <-time.After(min(heartbeatEvery, time.Until(expiry))):
		case <-ctx.Done():
			return nil
		}
		sent := time.Now()
		if !sent.Before(expiry) {
			return fmt.Errorf("%w: no heartbeat got through for %v", ErrEvicted, g.session)
		}
		// A dead connection must leave time to try another.
		beat, cancel := context.WithTimeout(ctx, min(g.session/2, expiry.Sub(sent)))
		var res status
		err := evicted(g.member.call(beat, 0, req, &res, res.code))
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, ErrEvicted):
			return err
		case err == nil, errors.Is(err, kafka.RebalanceInProgress):
			expiry = sent.Add(g.session)
		}
		report(err)
	}
}

func evicted(err error) error {
	if errors.Is(err, kafka.UnknownMemberId) || errors.Is(err, kafka.IllegalGeneration) {
		return fmt.Errorf("%w: %w", ErrEvicted, err)
	}
	return err
}
