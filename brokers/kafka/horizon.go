package kafka

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
	"github.com/semel-go/semel/store"
)

const (
	// deletionSlack allows for the broker's periodic check, and for a producer's
	// clock that is ahead by as much as Kafka 4 accepts by default.
	deletionSlack  = 2 * time.Hour
	defaultSegment = 7 * 24 * time.Hour
	century        = 100 * 365 * 24 * time.Hour
)

// horizon says for how long any of the topics can deliver a record again, and why.
func horizon(ctx context.Context, client *wire.Client, topics []string) (longest time.Duration, reason string) {
	for _, topic := range topics {
		settings, err := client.Settings(ctx, topic)
		if err != nil {
			return store.Forever, fmt.Sprintf("the retention of topic %s can't be read (allow DescribeConfigs): %v", topic, err)
		}
		if d, why := topicHorizon(settings); d > longest {
			longest, reason = d, "topic "+topic+" "+why
		}
	}
	return longest, reason
}

// Kafka deletes a segment when its newest record has expired, and that may be
// segment.ms younger than its oldest.
func topicHorizon(settings map[string]string) (time.Duration, string) {
	if policy := settings["cleanup.policy"]; policy != "delete" {
		if strings.Contains(policy, "compact") {
			return store.Forever, "is compacted"
		}
		return store.Forever, "has no cleanup.policy that deletes"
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
	return retention + segment + deletionSlack, fmt.Sprintf("has retention.ms of %v and segment.ms of %v", retention, segment)
}

func millis(text string) (d time.Duration, limited bool) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > century.Milliseconds() {
		return 0, false
	}
	return time.Duration(n) * time.Millisecond, true
}
