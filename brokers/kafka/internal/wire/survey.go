package wire

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/segmentio/kafka-go"
)

// A survey returns what each broker says of some topics. It asks them once, when
// it is first called.
type survey func() []view

type view struct {
	broker string
	layout Layout
	err    error
}

func (c *Client) newSurvey(ctx context.Context, asks []Ask) survey {
	return sync.OnceValue(func() []view {
		var topics []string
		for _, asks := range byTopic(asks) {
			topics = append(topics, asks[0].Topic)
		}
		c.mu.Lock()
		brokers := c.brokers
		c.mu.Unlock()

		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		views := make([]view, len(brokers))
		var asking sync.WaitGroup
		for i, broker := range brokers {
			v := &views[i]
			v.broker = broker
			asking.Go(func() { v.err = c.do(ctx, broker, 0, layoutRequest(topics, &v.layout)) })
		}
		asking.Wait()
		return views
	})
}

// confirm fails unless most brokers answer, and none knows of a later leader than
// the ask's. One that was deposed and hasn't heard of it still names itself, and
// its log may end too early or start too late.
func (c *Client) confirm(ask Ask, witnesses survey) error {
	views := witnesses()
	var silent []error
	for _, v := range views {
		if v.err != nil {
			silent = append(silent, v.err)
		} else if leaders := v.layout.Topics[ask.Topic].Leaders; int(ask.Index) < len(leaders) && leaders[ask.Index].displaces(ask.Leader) {
			c.prefer(v.broker)
			return fmt.Errorf("broker %s knows of another leader than %s: %w", v.broker, ask.Leader.Addr, kafka.NotLeaderForPartition)
		}
	}
	if len(silent) > 0 && 2*len(silent) >= len(views) {
		return fmt.Errorf("broker %s lacks offset %d, and too few brokers confirm that it leads: %w", ask.Leader.Addr, ask.Offset, errors.Join(silent...))
	}
	return nil
}

// displaces takes any disagreement for an election where there are no epochs.
func (l Leader) displaces(old Leader) bool {
	return l.Epoch > old.Epoch || l.Epoch == old.Epoch && l.Addr != old.Addr
}
