// Package group is one member's side of Kafka's consumer group protocol.
//
// kafka-go's ConsumerGroup stops its heartbeats while a member finishes its work,
// and can't tell it that it was evicted meanwhile.
package group

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/consumer"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
)

// Config describes a member.
type Config struct {
	Group  string
	Topics []string
	// Session is how long the broker should wait for a silent member. If the
	// broker refuses it, the nearest usual value that it accepts is taken.
	Session time.Duration
	// Rebalance is how long the broker should wait for a live member to join again.
	Rebalance time.Duration
}

// A Member joins and leaves from one goroutine.
type Member struct {
	client   *wire.Client
	config   Config
	sessions []time.Duration // the first has not been refused
	id       string
	joins    uint32

	mu          sync.Mutex
	coordinator string
}

// NewMember makes no request.
func NewMember(client *wire.Client, config Config) *Member {
	return &Member{client: client, config: config, sessions: sessionTimeouts(config.Session)}
}

// sessionTimeouts lists what to offer a broker, whose limits a client may not be
// allowed to read: the wish, then longer ones, then shorter ones.
func sessionTimeouts(wish time.Duration) []time.Duration {
	wish = max(wish, time.Second)
	usual := []time.Duration{6 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute}
	i, _ := slices.BinarySearch(usual, wish)
	slices.Reverse(usual[:i])
	return slices.Concat([]time.Duration{wish}, usual[i:], usual[:i])
}

// A Generation is one spell of membership, with its share of the partitions.
type Generation struct {
	Partitions []wire.Partition
	// Counts has the number of partitions of each topic that this member shared
	// out, if it did. When one changes, it must join again.
	Counts map[string]int

	member   *Member
	id       int32
	memberID string
	session  time.Duration
}

// Join waits for the group to form, and returns this member's share.
func (m *Member) Join(ctx context.Context) (*Generation, error) {
	for {
		g, err := m.join(ctx)
		switch {
		case err == nil:
			m.joins++
			return g, nil
		case errors.Is(err, kafka.InvalidSessionTimeout) && len(m.sessions) == 1:
			return nil, wire.Fatal(fmt.Errorf("choose a lease within the broker's group.min.session.timeout.ms and group.max.session.timeout.ms: %w", err))
		case errors.Is(err, kafka.InvalidSessionTimeout):
			m.sessions = m.sessions[1:]
		case errors.Is(err, kafka.UnknownMemberId) && m.id != "":
			m.id = ""
		case errors.Is(err, kafka.MemberIDRequired), errors.Is(err, kafka.RebalanceInProgress), errors.Is(err, kafka.IllegalGeneration):
		default:
			return nil, err
		}
	}
}

func (m *Member) join(ctx context.Context) (*Generation, error) {
	// New user data forces a new generation, in which the broker refuses any
	// commit of the last one that is still on its way.
	subscription, err := protocol.Marshal(0, consumer.Subscription{Topics: m.config.Topics, UserData: binary.BigEndian.AppendUint32(nil, m.joins)})
	if err != nil {
		return nil, err
	}
	var joined joingroup.Response
	err = m.call(ctx, m.config.Rebalance, &joingroup.Request{
		GroupID: m.config.Group, MemberID: m.id, ProtocolType: "consumer",
		SessionTimeoutMS: wire.Millis(m.sessions[0]), RebalanceTimeoutMS: wire.Millis(m.config.Rebalance),
		// Other clients offer one of these, so a group can change client one instance at a time.
		Protocols: []joingroup.RequestProtocol{{Name: "roundrobin", Metadata: subscription}, {Name: "range", Metadata: subscription}},
	}, &joined, func() int16 { return joined.ErrorCode })
	if err == nil || errors.Is(err, kafka.MemberIDRequired) {
		m.id = joined.MemberID
	}
	if err != nil {
		return nil, err
	}

	g := &Generation{member: m, id: joined.GenerationID, memberID: m.id, session: m.sessions[0]}
	req := &syncgroup.Request{GroupID: m.config.Group, GenerationID: g.id, MemberID: m.id}
	if joined.LeaderID == m.id {
		if req.Assignments, g.Counts, err = m.lead(ctx, joined.Members); err != nil {
			return nil, err
		}
	}
	var synced syncgroup.Response
	if err := m.call(ctx, m.config.Rebalance, req, &synced, func() int16 { return synced.ErrorCode }); err != nil {
		return nil, err
	}
	g.Partitions, err = decodeShare(synced.Assignments)
	return g, err
}

// Leave lets the others take over at once. If it fails, they do after the session timeout.
func (m *Member) Leave(ctx context.Context) error {
	if m.id == "" {
		return nil
	}
	var res status
	return m.call(ctx, 0, &leavegroup.Request{GroupID: m.config.Group, MemberID: m.id}, &res, res.code)
}

// status answers a heartbeat or a leave. kafka-go has its two fields swapped.
type status struct {
	ThrottleTimeMs int32 `kafka:"min=v2,max=v2"`
	ErrorCode      int16 `kafka:"min=v2,max=v2"`
}

func (s *status) code() int16 { return s.ErrorCode }

// call asks the group's coordinator, and looks for it again after a failure. code
// reads the error code from the filled response.
func (m *Member) call(ctx context.Context, wait time.Duration, req protocol.Message, response any, code func() int16) error {
	m.mu.Lock()
	addr := m.coordinator
	m.mu.Unlock()
	if addr == "" {
		var found findcoordinator.Response
		if err := m.client.CallAny(ctx, &findcoordinator.Request{Key: m.config.Group}, &found); err != nil {
			return err
		}
		if err := wire.Code(found.ErrorCode); err != nil {
			return err
		}
		addr = wire.Address(found.Host, found.Port)
	}
	err := m.client.Call(ctx, addr, wait, req, response)
	moved := err != nil
	if err == nil {
		err = wire.Code(code())
		moved = Electing(err)
	}
	if moved {
		addr = ""
	}
	m.mu.Lock()
	m.coordinator = addr
	m.mu.Unlock()
	return err
}

// Electing reports whether err says that the group's coordinator is not ready,
// as is usual for a moment in a new cluster or after a broker's restart.
func Electing(err error) bool {
	return errors.Is(err, kafka.NotCoordinatorForGroup) || errors.Is(err, kafka.GroupCoordinatorNotAvailable) ||
		errors.Is(err, kafka.GroupLoadInProgress)
}
