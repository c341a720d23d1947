package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

const sinkCure = "; where the service allows no such topic, keep the letters elsewhere with consumer.Config.DeadLetter"

// An ownTopic is one that a consumer sets up for itself, and that must forget nothing.
type ownTopic struct {
	name, contents string
	// settings lists what would do, the best first.
	settings []map[string]string
}

func ownTopics(consumerName string) [2]ownTopic {
	unlimited := []map[string]string{{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}, {"retention.ms": "-1"}}
	return [2]ownTopic{
		{DeadLetterTopic(consumerName), "dead letters", append([]map[string]string{{"cleanup.policy": "compact"}}, unlimited...)},
		{ReplayTopic(consumerName), "replays", unlimited},
	}
}

// ensure checks the topic if it exists. Otherwise it creates it, or asks whether it could.
func (t ownTopic) ensure(ctx context.Context, c *cluster, l *layout, replicas int, create bool) error {
	if err := l.check(t.name); isMissing(err) || isFatal(err) {
		if err := t.create(ctx, c, replicas, !create); err != nil || !create {
			return err
		}
		if _, err := c.locate(ctx, t.name, requestTimeout); err != nil {
			return fmt.Errorf("wait for the new topic: %w", err)
		}
	}
	return t.checkExpiry(ctx, c) // a new one too, as a service may have put limits of its own
}

// create tries each of the settings until the broker accepts one.
func (t ownTopic) create(ctx context.Context, c *cluster, replicas int, dryRun bool) error {
	var choices []map[string]string
	for _, settings := range t.settings {
		if replicas >= 3 { // with the default of one, "all replicas" can be a lone leader
			choices = append(choices, maps.Clone(settings))
			choices[len(choices)-1]["min.insync.replicas"] = "2"
		}
		choices = append(choices, settings)
	}
	request := c.admin.CreateTopics
	if dryRun {
		request = c.admin.ValidateCreateTopics
	}
	var refusal error
	for _, settings := range choices {
		configs := map[string]*string{}
		for name, value := range settings {
			configs[name] = kadm.StringPtr(value)
		}
		answers, err := request(ctx, 1, int16(replicas), configs, t.name)
		if err = cmp.Or(err, answers[t.name].Err); err == nil || errors.Is(err, kerr.TopicAlreadyExists) {
			return nil
		}
		refusal = cmp.Or(refusal, fmt.Errorf("%w (%q)", err, answers[t.name].ErrMessage))
		if !errors.Is(err, kerr.PolicyViolation) && !errors.Is(err, kerr.InvalidConfig) && !errors.Is(err, kerr.InvalidRequest) {
			break
		}
	}
	return fmt.Errorf("create the topic for %s: %w; allow this user to create, read and write it, or run: "+
		"kafka-topics.sh --bootstrap-server BROKER --create --topic %s --partitions 1 --replication-factor %d --config %s%s",
		t.contents, refusal, t.name, replicas, joinSettings(choices[0], " --config "), sinkCure)
}

// checkExpiry passes a topic whose settings it may not read.
func (t ownTopic) checkExpiry(ctx context.Context, c *cluster) error {
	settings, _ := c.settings(ctx, t.name)
	if !strings.Contains(settings["cleanup.policy"], "delete") {
		return nil
	}
	for _, limit := range []string{"retention.ms", "retention.bytes"} {
		if value := settings[limit]; value != "" && !strings.HasPrefix(value, "-") {
			return fmt.Errorf("topic %q would delete %s that are still waiting, as it has %s=%s; run: "+
				"kafka-configs.sh --bootstrap-server BROKER --alter --topic %[1]s --add-config %[5]s%[6]s",
				t.name, t.contents, limit, value, joinSettings(t.settings[0], ","), sinkCure)
		}
	}
	return nil
}

func joinSettings(settings map[string]string, separator string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		pairs = append(pairs, name+"="+settings[name])
	}
	return strings.Join(pairs, separator)
}
