package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

const joinCure = "the group's members must be consumers that offer cooperative-sticky, roundrobin, range or sticky assignment; " +
	"add one of those to them, give semel theirs with kgo.Balancers in Config.Options, or stop them first"

// inspect makes the start-up checks, and returns the topics to read. With create it also
// sets up the consumer's own topics, once everything else has passed.
func (s *Source) inspect(ctx context.Context, c *cluster, sub consumer.Subscription, group string, create bool) (topics []string, findings []store.Finding) {
	starting := create
	passed := func(check string, err error) bool {
		if err != nil {
			err, create = fmt.Errorf("kafka: %w", err), false
		}
		findings = append(findings, store.Finding{Check: check, Err: err})
		return err == nil
	}

	own := ownTopics(sub.Name)
	l, err := c.firstLayout(ctx, slices.Concat(s.topics, []string{own[0].name, own[1].name})...)
	if err != nil {
		err = fmt.Errorf("connect to %s (check the address, and whether the listener wants TLS or SASL): %w", strings.Join(s.config.Brokers, ","), err)
	}
	if !passed("connection", err) {
		return nil, findings
	}
	if topics, err = s.matchTopics(ctx, c); s.pattern != nil {
		if err == nil && len(topics) == 0 {
			err = errNoMatch
		}
		passed("topic pattern", err)
	}
	replicas := min(3, l.brokers)
	for _, topic := range s.topics {
		replicas = max(replicas, l.topics[topic].replicas)
		var err error
		if topic == own[0].name || topic == own[1].name {
			err = fmt.Errorf("topic %q is this consumer's own; take it out of Config.Topics", topic)
		} else if l.check(topic) != nil {
			_, err = c.locate(ctx, topic, spreadPatience)
		}
		passed("topic "+topic, err)
	}
	passed("group "+group, s.checkGroup(ctx, c, group, starting))
	if sub.DeadLetters {
		for _, topic := range own {
			passed("topic "+topic.name, topic.ensure(ctx, c, l, replicas, create))
		}
	}
	return topics, findings
}

func firstFailure(findings []store.Finding) (err error) {
	for _, finding := range findings {
		err = cmp.Or(err, finding.Err)
	}
	return err
}

// firstLayout fails at once if the cluster is out of reach. It waits a moment after a refused
// login, and longer for a broker that limits new connections or has only just started.
func (c *cluster) firstLayout(ctx context.Context, topics ...string) (l *layout, err error) {
	start := time.Now()
	_ = persist(ctx, requestTimeout, func() error {
		if l, err = c.layout(ctx, topics...); err == nil && l.brokers == 0 {
			err = kerr.BrokerNotAvailable
		} else if !errors.Is(err, kerr.SaslAuthenticationFailed) || refusesLogin(err) && time.Since(start) > spreadPatience {
			return nil
		}
		return err
	})
	return l, withCure(err)
}

// checkGroup passes when the coordinator is out of reach, which Run waits out.
func (s *Source) checkGroup(ctx context.Context, c *cluster, name string, starting bool) error {
	if name == "" {
		return errors.New("the consumer has no name, which would be its group's")
	}
	ctx, cancel := context.WithTimeout(ctx, leaderPatience)
	defer cancel()
	groups, err := c.admin.DescribeGroups(ctx, name)
	group := groups[name]
	if err = errors.Join(err, group.Err); errors.Is(err, kerr.GroupAuthorizationFailed) {
		return fmt.Errorf("use group %q (allow this user to Read it): %w", name, err)
	}
	// Kafka tells only the assignment in use. The members may offer others, so Run has a try.
	if starting || len(group.Members) == 0 || group.Protocol == "" {
		return nil
	}
	probe, err := newClient([]kgo.Opt{s.config.balancers()}, s.options)
	if err != nil {
		return err
	}
	defer probe.Close()
	offered := probe.OptValue("Balancers").([]kgo.GroupBalancer)
	if group.ProtocolType != "consumer" || !slices.ContainsFunc(offered, func(b kgo.GroupBalancer) bool { return b.ProtocolName() == group.Protocol }) {
		return fmt.Errorf("group %q is of type %q and uses the assignment %q, but %s", name, group.ProtocolType, group.Protocol, joinCure)
	}
	return nil
}
