package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/consumer"
)

// An instance is a running feed, with the test in the engine's place.
type instance struct {
	consumer.Feed
	*cluster
	log           logBuffer
	deliveries    chan delivery
	drains        atomic.Int32
	releases      atomic.Int32
	lost, backlog atomic.Int64
	outages       sync.Map
	// room is the most that each partition may hold.
	room   int
	cancel context.CancelFunc
	wait   func() error
}

type delivery struct {
	consumer.Message
	ack func()
}

func (c *cluster) subscription() consumer.Subscription {
	return consumer.Subscription{
		Name: c.name, Lease: 30 * time.Second, DrainTimeout: time.Second, MaxInFlight: 1000, MaxBytes: 64 << 20,
		DeadLetters: true, Logger: slog.New(slog.NewTextHandler(c.t.Output(), nil)),
	}
}

func (c *cluster) start(adjust ...func(*consumer.Subscription)) *instance {
	c.t.Helper()
	return c.startFrom(c.source(), adjust...)
}

func (c *cluster) startFrom(source consumer.Source, adjust ...func(*consumer.Subscription)) *instance {
	c.t.Helper()
	in := &instance{cluster: c, deliveries: make(chan delivery, 4096)}
	sub := c.subscription()
	sub.Logger = slog.New(slog.NewTextHandler(&in.log, nil))
	for _, change := range adjust {
		change(&sub)
	}
	feed, err := source.Open(c.t.Context(), sub)
	require.NoError(c.t, err)
	in.Feed, in.room = feed, sub.MaxInFlight
	in.cancel, in.wait = c.background(func(ctx context.Context) error { return errors.Join(feed.Run(ctx, in), feed.Close()) })
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.t.Logf("%d deliveries are unread; the log:\n%s", len(in.deliveries), in.log.String())
			in.outages.Range(func(part, err any) bool { c.t.Log("outage of", part, err); return true })
		}
	})
	return in
}

// background runs until cancel is called or the test ends.
func (c *cluster) background(run func(context.Context) error) (cancel context.CancelFunc, wait func() error) {
	ctx, cancel := context.WithCancel(c.t.Context())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx) }()
	wait = sync.OnceValue(func() error { return receive(c.t, ended) })
	c.t.Cleanup(func() { _ = wait() })
	return cancel, wait
}

func (in *instance) stop() {
	in.t.Helper()
	in.cancel()
	require.NoError(in.t, in.wait())
}

func (in *instance) next() delivery {
	in.t.Helper()
	return receive(in.t, in.deliveries)
}

// expect wants messages with these bodies, in this order.
func (in *instance) expect(bodies ...string) []delivery {
	in.t.Helper()
	got := make([]delivery, len(bodies))
	for i, body := range bodies {
		got[i] = in.next()
		require.Equal(in.t, body, string(got[i].Body))
	}
	return got
}

// finish is expect, and acknowledges each message.
func (in *instance) finish(bodies ...string) {
	in.t.Helper()
	for _, body := range bodies {
		in.expect(body)[0].ack()
	}
}

func (in *instance) Outage(part string, err error) { in.outages.Store(part, err) }

// Lost logs as the engine does.
func (in *instance) Lost(count int, err error) {
	in.lost.Add(int64(count))
	fmt.Fprintln(&in.log, "level=ERROR", err)
}

func (in *instance) StandBy(string) {}

func (in *instance) Backlog(messages int64) { in.backlog.Store(messages) }

func (in *instance) outage(part string) error {
	value, _ := in.outages.Load(part)
	err, _ := value.(error)
	return err
}

func (in *instance) awaitOutage(part string) error {
	in.t.Helper()
	var err error
	eventually(in.t, part+" is reported", func() bool { err = in.outage(part); return err != nil })
	return err
}

func (in *instance) Assign() consumer.Partition {
	return &assigned{in: in, freed: make(chan struct{}, 1)}
}

type assigned struct {
	in    *instance
	held  atomic.Int32
	freed chan struct{}
}

func (p *assigned) Room(ctx context.Context) (messages, bytes int, err error) {
	for {
		if room := p.in.room - int(p.held.Load()); room > 0 {
			return room, 1 << 30, nil
		}
		select {
		case <-p.freed:
		case <-ctx.Done():
			return 0, 0, ctx.Err()
		}
	}
}

func (p *assigned) Deliver(m consumer.Message, receipt consumer.Receipt) {
	p.held.Add(1)
	p.in.deliveries <- delivery{m, func() {
		receipt.Ack()
		p.held.Add(-1)
		select {
		case p.freed <- struct{}{}:
		default:
		}
	}}
}

func (p *assigned) Release() { p.in.releases.Add(1) }
func (p *assigned) Drain()   { p.in.drains.Add(1) }

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// A line counts an instance's traffic, and can drop or refuse what it sends.
type line struct {
	dials, received atomic.Int64
	silent          atomic.Bool
	// expired is how many of the first connections fail when they are next used.
	expired atomic.Int64
	refused [256]atomic.Bool // by the kind of request
}

// refuse breaks each connection that is used for these kinds of request, until allow is
// called. No answer arrives to a request that is under way.
func (l *line) refuse(keys ...kmsg.Key) (allow func()) {
	set := func(refused bool) {
		for _, key := range keys {
			l.refused[key].Store(refused)
		}
	}
	set(true)
	l.expire()
	return func() { set(false) }
}

func (l *line) expire() { l.expired.Store(l.dials.Load()) }

// tap puts the instances that start from now on behind a new line.
func (c *cluster) tap() *line {
	l := new(line)
	c.config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		number := l.dials.Add(1)
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return &tapped{Conn: conn, line: l, number: number}, err
	}
	return l
}

type tapped struct {
	net.Conn
	line   *line
	number int64
}

func (c *tapped) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.number <= c.line.expired.Load() {
		return 0, os.NewSyscallError("read", syscall.ECONNRESET)
	}
	c.line.received.Add(int64(n))
	return n, err
}

func (c *tapped) Write(p []byte) (int, error) {
	const atKey = 5 // its low byte
	switch {
	case c.line.silent.Load():
		return len(p), nil
	case c.number <= c.line.expired.Load(), c.line.refused[p[atKey]].Load():
		return 0, os.NewSyscallError("write", syscall.EPIPE)
	}
	return c.Conn.Write(p)
}
