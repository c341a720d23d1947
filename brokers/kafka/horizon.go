package kafka

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/semel-go/semel/store"
)

const (
	// deletionSlack allows for the broker's periodic check.
	deletionSlack  = time.Hour
	defaultSegment = 7 * 24 * time.Hour
	// longestLimit keeps the sum of three limits within a Duration.
	longestLimit = 50 * 365 * 24 * time.Hour
)

// horizon says for how long any of the topics can deliver a record again, and why.
func (s *Source) horizon(ctx context.Context, c *cluster) (longest time.Duration, reason string) {
	if s.pattern != nil {
		return store.Forever, "a topic of any retention may come to match the pattern"
	}
	for _, topic := range s.topics {
		var settings map[string]string
		err := persist(ctx, spreadPatience, func() (err error) {
			settings, err = c.settings(ctx, topic)
			return err
		})
		if err != nil {
			return store.Forever, fmt.Sprintf("the retention of topic %s can't be read (allow DescribeConfigs): %v", topic, err)
		}
		if d, why := topicHorizon(settings); d > longest {
			longest, reason = d, "topic "+topic+" "+why
		}
	}
	return longest, reason
}

// Kafka deletes a segment when its newest record has expired, and that may be segment.ms
// younger than its oldest. A record that is dated ahead keeps its segment and all later ones.
func topicHorizon(settings map[string]string) (time.Duration, string) {
	if policy := settings["cleanup.policy"]; policy != "delete" {
		if strings.Contains(policy, "compact") {
			return store.Forever, "is compacted"
		}
		return store.Forever, "has no cleanup.policy that deletes"
	}
	if settings["remote.storage.enable"] == "true" {
		return store.Forever, "has tiered storage, which keeps a segment for as long as its upload or deletion fails"
	}
	retention, limited := millis(settings["retention.ms"])
	if !limited {
		return store.Forever, "has no limit in retention.ms"
	}
	segment := defaultSegment
	if text, set := settings["segment.ms"]; set {
		if segment, limited = millis(text); !limited {
			return store.Forever, "has no limit in segment.ms"
		}
	}
	var ahead time.Duration
	if settings["message.timestamp.type"] != "LogAppendTime" {
		// The first setting came with Kafka 3.6, and the second went with 4.0.
		ahead, limited = millis(settings["message.timestamp.after.max.ms"])
		if !limited {
			ahead, limited = millis(settings["message.timestamp.difference.max.ms"])
		}
		if !limited {
			return store.Forever, "accepts records dated any time ahead, which it keeps until then (set message.timestamp.after.max.ms)"
		}
	}
	return retention + segment + ahead + deletionSlack, fmt.Sprintf("has retention.ms of %v and segment.ms of %v", retention, segment)
}

func millis(text string) (d time.Duration, limited bool) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > longestLimit.Milliseconds() {
		return 0, false
	}
	return time.Duration(n) * time.Millisecond, true
}
