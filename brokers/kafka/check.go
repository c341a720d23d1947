package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/semel-go/semel/brokers/kafka/internal/group"
	"github.com/semel-go/semel/brokers/kafka/internal/wire"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

const (
	// spreadPatience is how long a new topic may take to become known to every broker.
	spreadPatience = time.Second
	// leaderPatience is how long a call waits out an election before it fails.
	leaderPatience = 5 * time.Second
)

// inspect makes the start-up checks. With create it also sets up the consumer's
// own topics, once everything else has passed.
func (s *Source) inspect(ctx context.Context, client *wire.Client, sub consumer.Subscription, create bool) []store.Finding {
	if s.err != nil {
		return []store.Finding{{Check: "configuration", Err: s.err}}
	}
	var findings []store.Finding
	passed := func(check string, err error) bool {
		if err != nil {
			err, create = fmt.Errorf("kafka: %w", err), false
		}
		findings = append(findings, store.Finding{Check: check, Err: err})
		return err == nil
	}

	own := ownTopics(sub.Name)
	layout, err := client.Layout(ctx, slices.Concat(s.topics, []string{own[0].name, own[1].name})...)
	if err != nil {
		err = fmt.Errorf("connect (check the address, and whether the listener wants TLS or SASL): %w", err)
	}
	if !passed("connection", err) {
		return findings
	}
	replicas := min(3, len(layout.Brokers))
	for _, topic := range s.topics {
		replicas = max(replicas, layout.Topics[topic].Replicas)
		var err error
		if topic == own[0].name || topic == own[1].name {
			err = fmt.Errorf("topic %q is this consumer's own; take it out of Config.Topics", topic)
		} else if layout.Topics[topic].Err != nil {
			_, err = locate(ctx, client, topic)
		}
		passed("topic "+topic, err)
	}
	passed("group "+sub.Name, checkGroup(ctx, client, sub.Name))
	if sub.DeadLetters {
		for _, topic := range own {
			passed("topic "+topic.name, topic.ensure(ctx, client, layout, replicas, create))
		}
	}
	return findings
}

// locate returns the layout of topics that must exist. A missing one is fatal.
func locate(ctx context.Context, client *wire.Client, topics ...string) (wire.Layout, error) {
	var layout wire.Layout
	var unreachable error
	err := wire.Persist(ctx, spreadPatience, func() error {
		if layout, unreachable = client.Layout(ctx, topics...); unreachable != nil {
			return nil
		}
		for _, topic := range topics {
			if err := layout.Topics[topic].Err; isMissing(err) {
				return fmt.Errorf("topic %q doesn't exist; create it, or correct the name: %w", topic, kafkago.UnknownTopicOrPartition)
			} else if wire.IsFatal(err) {
				return fmt.Errorf("topic %q: %w", topic, err)
			}
		}
		return nil
	})
	if err != nil && ctx.Err() == nil {
		return layout, wire.Fatal(err)
	}
	return layout, errors.Join(unreachable, ctx.Err())
}

func isMissing(err error) bool { return errors.Is(err, kafkago.UnknownTopicOrPartition) }

func checkGroup(ctx context.Context, client *wire.Client, name string) error {
	if name == "" {
		return errors.New("the consumer has no name, which would be its group's")
	}
	if _, err := group.NewMember(client, group.Config{Group: name}).Committed(ctx, wire.Layout{}, nil); wire.IsFatal(err) {
		return fmt.Errorf("use group %q (allow this user to Read it): %w", name, err)
	}
	return nil // anything else is an outage, which Run waits out
}

// An ownTopic is one that a consumer sets up for itself, and that must forget nothing.
type ownTopic struct {
	name, holds string
	settings    map[string]string
}

func ownTopics(consumerName string) [2]ownTopic {
	return [2]ownTopic{
		{DeadLetterTopic(consumerName), "dead letters", map[string]string{"cleanup.policy": "compact"}},
		{ReplayTopic(consumerName), "replays", map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}},
	}
}

// ensure checks the topic if it exists. Otherwise it creates it, or asks whether it could.
func (t ownTopic) ensure(ctx context.Context, client *wire.Client, layout wire.Layout, replicas int, create bool) error {
	if err := layout.Topics[t.name].Err; !isMissing(err) && !wire.IsFatal(err) {
		return t.checkExpiry(ctx, client)
	}
	spec := wire.NewTopic{Name: t.name, Replicas: replicas, Settings: maps.Clone(t.settings)}
	if replicas >= 3 {
		// With the default of one, "all replicas" can be a lone leader.
		spec.Settings["min.insync.replicas"] = "2"
	}
	if err := client.Create(ctx, layout, spec, !create); err != nil {
		return fmt.Errorf("create the topic for %s: %w; allow this user to create, read and write it, or run: "+
			"kafka-topics.sh --bootstrap-server BROKER --create --topic %s --partitions 1 --replication-factor %d --config %s",
			t.holds, err, t.name, replicas, joinSettings(spec.Settings, " --config "))
	}
	if !create {
		return nil
	}
	err := wire.Persist(ctx, wire.Timeout, func() error {
		_, err := client.Leader(ctx, wire.Partition{Topic: t.name})
		return err
	})
	if err != nil {
		return fmt.Errorf("wait for the new topic %q: %w", t.name, err)
	}
	return nil
}

// checkExpiry passes a topic whose settings it may not read.
func (t ownTopic) checkExpiry(ctx context.Context, client *wire.Client) error {
	settings, _ := client.Settings(ctx, t.name)
	if !strings.Contains(settings["cleanup.policy"], "delete") {
		return nil
	}
	for _, limit := range []string{"retention.ms", "retention.bytes"} {
		if value := settings[limit]; value != "" && !strings.HasPrefix(value, "-") {
			return fmt.Errorf("topic %q would delete %s that are still waiting, as it has %s=%s; run: "+
				"kafka-configs.sh --bootstrap-server BROKER --alter --topic %[1]s --add-config %[5]s",
				t.name, t.holds, limit, value, joinSettings(t.settings, ","))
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
