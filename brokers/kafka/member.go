package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/internal/backoff"
)

const (
	// A heartbeat is also how a member hears of a rebalance, so it is more frequent than the session needs.
	heartbeatEvery = 200 * time.Millisecond
	// serverSession is Kafka's default for KIP-848, under which the broker sets the session.
	serverSession = 45 * time.Second
	// rejoinSlack is what a rebalance needs beside the drain: to be noticed, and the last commit.
	rejoinSlack  = 20 * time.Second
	leaveTimeout = 2 * time.Second
)

// errDisowned ends a membership whose offsets must not be committed any more.
var errDisowned = errors.New("giving up the partitions")

// A member is one franz-go client's time in the group. That client joins, rebalances
// and commits, and is given no offsets to fetch from.
type member struct {
	*feed
	ctx     context.Context
	end     context.CancelCauseFunc
	client  *kgo.Client
	fetcher *fetcher
	clock   sessionClock

	latest  atomic.Pointer[publishedLayout]
	refresh chan struct{} // asks for a new layout

	// awaited has the partitionID of each that is assigned, until its offset is known.
	awaited sync.Map

	// The locks are taken in this order.
	handingOver sync.Mutex // held while partitions start or stop
	committing  sync.Mutex // held during a commit, and while partitions are forgotten
	mu          sync.Mutex
	partitions  []*partition
}

// join is a member of the group until ctx ends, or it has to begin afresh, and says why.
func (f *feed) join(ctx context.Context, topics []string, l *layout, session time.Duration) error {
	m := &member{feed: f, refresh: make(chan struct{}, 1), clock: sessionClock{session: session}}
	m.ctx, m.end = context.WithCancelCause(ctx)
	defer m.end(nil)
	m.latest.Store(&publishedLayout{l, make(chan struct{})})
	m.fetcher = &fetcher{
		cluster: f.cluster, rack: f.config.Rack, readAhead: min(f.sub.MaxBytes, maxReadAhead),
		cursors: map[int32][]*cursor{}, wakes: map[int32]chan struct{}{},
	}
	// Heartbeats and commits outlast ctx, so that a slow handler doesn't cost the membership.
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	m.handingOver.Lock() // the callbacks need m.client
	client, err := newClient([]kgo.Opt{m.config.balancers(), kgo.HeartbeatInterval(heartbeatEvery)}, f.options, m.groupOptions(connected, topics))
	m.client = client
	m.handingOver.Unlock()
	if err != nil {
		return err
	}

	var tasks sync.WaitGroup
	tasks.Go(func() { m.watchLayout(topics) })
	tasks.Go(func() { m.watchBacklog() })
	tasks.Go(func() { m.watchSession() })
	tasks.Go(func() { m.keepCommitting(connected) })
	m.watchGroup()
	m.handOver(func(*partition) bool { return true }, true)
	if err := m.leave(connected, disconnect); err != nil {
		m.sub.Logger.Warn("semel: could not leave the Kafka group, so the others take over after the session timeout", "error", err)
	}
	disconnect()
	tasks.Wait()
	m.fetcher.running.Wait()
	client.Close()
	return context.Cause(m.ctx)
}

func (m *member) groupOptions(ctx context.Context, topics []string) []kgo.Opt {
	type offsets = map[string]map[int32]kgo.Offset
	options := []kgo.Opt{
		kgo.WithContext(ctx), kgo.ClientID(m.config.clientID() + memberSuffix), kgo.WithHooks(&m.clock),
		kgo.ConsumerGroup(m.group), kgo.ConsumeTopics(topics...), kgo.DisableAutoCommit(),
		kgo.SessionTimeout(m.clock.session), kgo.RebalanceTimeout(min(m.sub.DrainTimeout, 24*time.Hour) + rejoinSlack),
		kgo.OnPartitionsAssigned(m.onAssigned), kgo.OnOffsetsFetched(m.onOffsets),
		kgo.OnPartitionsRevoked(m.onRevoked), kgo.OnPartitionsLost(m.onLost),
		kgo.AdjustFetchOffsetsFn(func(context.Context, offsets) (offsets, error) { return nil, nil }),
	}
	if m.config.InstanceID != "" {
		options = append(options, kgo.InstanceID(m.config.InstanceID))
	}
	if m.config.ServerAssignment {
		options = append(options, kgo.ServerSideBalancer())
	}
	return options
}

// watchGroup takes the client's errors until the membership ends. It gets no records.
func (m *member) watchGroup() {
	for m.ctx.Err() == nil {
		m.client.PollFetches(m.ctx).EachError(func(topic string, index int32, err error) {
			switch _, awaited := m.awaited.Load(partitionID{topic, index}); {
			case m.ctx.Err() != nil:
			case awaited: // the client has given up on its offset
				m.end(fmt.Errorf("topic %q: %w", topic, err))
			case errors.Is(err, kerr.InvalidSessionTimeout), isFatal(err):
				m.end(err)
			case topic == "":
				m.reportGroup(err)
			}
		})
	}
}

// watchSession ends the membership when the coordinator has been silent for a session by
// this process's clock, as after a freeze. The client notices only when a request fails.
func (m *member) watchSession() {
	for backoff.Sleep(m.ctx, heartbeatEvery) {
		if expiry := m.clock.expiry.Load(); expiry != nil && time.Now().After(*expiry) {
			m.end(fmt.Errorf("%w: no heartbeat got through for a whole session", errDisowned))
		}
		id, _ := m.client.GroupMetadata()
		_ = m.checkEviction(id) // It ends the membership itself.
	}
}

// leave lets the others take over at once. A static member keeps its place instead.
func (m *member) leave(ctx context.Context, disconnect func()) (err error) {
	if !m.clock.joining.Load() {
		polite, cancel := context.WithTimeout(ctx, leaveTimeout)
		defer cancel()
		if err = m.client.LeaveGroupContext(polite); err == nil || errors.Is(err, kerr.UnknownMemberID) {
			return nil
		}
	}
	// The client would wait for its join, which may wait for another member's handlers. And
	// once that join is refused, it would join again.
	id, _ := m.client.GroupMetadata()
	if disconnect(); id == "" || m.config.InstanceID != "" || m.config.ServerAssignment {
		return err
	}
	direct, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	req := kmsg.LeaveGroupRequest{Group: m.group, MemberID: id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: id}}}
	_, err = req.RequestWith(direct, m.cluster.client)
	return err
}

// A sessionClock follows the client's requests to the coordinator.
type sessionClock struct {
	session time.Duration
	// expiry is nil while the broker holds a join, during which no heartbeat is sent.
	expiry  atomic.Pointer[time.Time]
	joining atomic.Bool
}

func (c *sessionClock) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if err == nil && (kmsg.Key(key) == kmsg.JoinGroup || kmsg.Key(key) == kmsg.SyncGroup) {
		c.expiry.Store(nil)
		c.joining.Store(true)
	}
}

func (c *sessionClock) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	switch key := kmsg.Key(key); {
	case key == kmsg.JoinGroup, key == kmsg.SyncGroup:
		c.expiry.CompareAndSwap(nil, new(time.Now().Add(c.session)))
		c.joining.Store(false)
	case e2e.Err() != nil:
	case key == kmsg.Heartbeat:
		c.expiry.Store(new(time.Now().Add(c.session - e2e.DurationE2E())))
	case key == kmsg.ConsumerGroupHeartbeat:
		c.expiry.Store(new(time.Now().Add(serverSession - e2e.DurationE2E())))
	}
}

// sessionTimeouts lists what to offer a broker, whose limits a client may not be
// allowed to read: the wish, then longer ones, then shorter ones.
func sessionTimeouts(wish time.Duration) []time.Duration {
	wish = min(max(wish, time.Second), 24*time.Hour)
	usual := []time.Duration{6 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute}
	i, _ := slices.BinarySearch(usual, wish)
	slices.Reverse(usual[:i])
	return slices.Concat([]time.Duration{wish}, usual[i:], usual[:i])
}
