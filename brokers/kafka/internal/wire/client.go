// Package wire sends kafka-go's protocol messages to brokers.
//
// It stands in for kafka-go's Transport, which answers from cached metadata
// after a leader has moved, can't abandon a long poll, and hides where a record
// batch ends.
package wire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/sasl"
)

const (
	// Timeout bounds a request, beyond the time for which it asks the broker to wait.
	Timeout = 15 * time.Second

	dialTimeout      = 5 * time.Second
	maxIdlePerBroker = 6
)

// Options say how to reach a cluster. TLS and SASL may be nil.
type Options struct {
	Seeds    []string
	ClientID string
	TLS      *tls.Config
	SASL     sasl.Mechanism
	Dial     func(ctx context.Context, network, address string) (net.Conn, error)
}

// A Client keeps connections to one cluster, and is safe for concurrent use. It
// runs no goroutine between calls.
type Client struct {
	opts Options

	mu      sync.Mutex
	idle    map[string][]*conn // nil once closed
	brokers []string           // as last listed by the cluster
	good    string             // the first to be asked what any broker can answer
}

// NewClient makes no connection.
func NewClient(opts Options) *Client {
	return &Client{opts: opts, idle: map[string][]*conn{}}
}

// Close closes the idle connections, and the others as their calls end.
func (c *Client) Close() {
	c.mu.Lock()
	idle := c.idle
	c.idle = nil
	c.mu.Unlock()
	for _, conns := range idle {
		for _, cn := range conns {
			_ = cn.Close()
		}
	}
}

// Once wraps a message that must not be sent again while a copy may be on its way.
// If it gets no answer, the error is an [ErrInDoubt].
type Once struct{ protocol.Message }

// Call sends m to the broker at addr, which may hold it for wait, and decodes the
// answer into the struct that response points to. The broker may get m twice,
// unless it is a [Once].
func (c *Client) Call(ctx context.Context, addr string, wait time.Duration, m protocol.Message, response any) error {
	req, err := newRequest(m, response)
	if err != nil {
		return err
	}
	return c.do(ctx, addr, wait, req)
}

func (c *Client) do(ctx context.Context, addr string, wait time.Duration, req request) error {
	ctx, cancel := context.WithTimeout(ctx, wait+Timeout)
	defer cancel()
	if err := c.send(ctx, addr, req); err != nil {
		return fmt.Errorf("broker %s: %w", addr, err)
	}
	return nil
}

func (c *Client) send(ctx context.Context, addr string, req request) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// A broker closes a connection that sat idle or whose login has expired, so
	// only a new connection's failure counts. What can't be sent twice tests it first.
	if cn := c.take(addr); cn != nil {
		if req.once && cn.greet(ctx) != nil {
			_ = cn.Close()
		} else if err := c.use(ctx, addr, cn, req); err == nil || req.once || ctx.Err() != nil {
			return err
		}
	}
	cn, err := c.dial(ctx, addr)
	if err != nil {
		return err
	}
	return c.use(ctx, addr, cn, req)
}

func (c *Client) take(addr string) *conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	conns := c.idle[addr]
	if len(conns) == 0 {
		return nil
	}
	c.idle[addr] = conns[:len(conns)-1]
	return conns[len(conns)-1]
}

func (c *Client) use(ctx context.Context, addr string, cn *conn, req request) error {
	err := cn.exchange(ctx, req)
	c.mu.Lock()
	keep := err == nil && c.idle != nil && len(c.idle[addr]) < maxIdlePerBroker
	if keep {
		c.idle[addr] = append(c.idle[addr], cn)
	}
	c.mu.Unlock()
	if !keep {
		_ = cn.Close()
	}
	if err != nil && req.once {
		return fmt.Errorf("%w: %w", ErrInDoubt, err)
	}
	return err
}

// CallAny is [Client.Call] to the first broker that answers.
func (c *Client) CallAny(ctx context.Context, m protocol.Message, response any) error {
	req, err := newRequest(m, response)
	if err != nil {
		return err
	}
	return c.doAny(ctx, req)
}

func (c *Client) doAny(ctx context.Context, req request) error {
	c.mu.Lock()
	addrs := slices.Concat([]string{c.good}, c.opts.Seeds, c.brokers)
	c.mu.Unlock()

	var errs []error
	for i, addr := range addrs {
		if addr == "" || slices.Contains(addrs[:i], addr) {
			continue
		}
		err := c.do(ctx, addr, 0, req)
		if err == nil {
			if i > 0 {
				c.prefer(addr)
			}
			return nil
		}
		if errs = append(errs, err); ctx.Err() != nil {
			break
		}
	}
	return errors.Join(errs...)
}

// prefer has the broker at addr asked first from now on.
func (c *Client) prefer(addr string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.good = addr
}

// Address joins a host and a port as a broker reports them.
func Address(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// Millis is d as requests carry it.
func Millis(d time.Duration) int32 { return int32(min(d.Milliseconds(), 1<<31-1)) }
