package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// EnvRedisServer names the program to run instead of redis-server, such as valkey-server.
const EnvRedisServer = "SEMEL_TEST_REDIS_SERVER"

// Redis is one Redis or Valkey server.
type Redis struct {
	*Process
	Addr string
	URL  string
}

// StartRedis starts a server with an append-only file and no eviction. Arguments such as
// "--maxmemory", "2mb" override that.
func StartRedis(args ...string) (*Redis, error) {
	return startRedis("appendonly yes\nmaxmemory-policy noeviction\nsave \"\"\nrepl-diskless-sync-delay 0\n", args...)
}

func startRedis(config string, args ...string) (*Redis, error) {
	path, err := find(cmp.Or(os.Getenv(EnvRedisServer), "redis-server"))
	if err != nil {
		return nil, err
	}
	p, err := NewProcess(path, append([]string{"redis.conf"}, args...)...)
	if err != nil {
		return nil, err
	}
	addr := FreeAddr()
	s := &Redis{p, addr, "redis://" + addr}
	p.ready = func(ctx context.Context) error {
		if _, err := s.do(ctx, "ping"); !redis.HasErrorPrefix(err, "NOAUTH") {
			return err
		}
		return nil
	}
	return s, p.launch(map[string]string{"redis.conf": fmt.Sprintf("bind %s\nport %s\n%s", loopback, port(addr), config)})
}

// do runs one command on a connection of its own, and returns the reply as text.
func (s *Redis) do(ctx context.Context, command ...any) (string, error) {
	// The client logs each dial that fails, so look first.
	if err := listening(ctx, s.Addr); err != nil {
		return "", err
	}
	client := redis.NewClient(&redis.Options{Addr: s.Addr, MaxRetries: -1, Protocol: 2})
	defer client.Close()
	reply, err := client.Do(ctx, command...).Result()
	return fmt.Sprint(reply), err
}

// awaitReply repeats a command until its reply contains want.
func (s *Redis) awaitReply(want string, command ...any) error {
	return await(s.exited, func(ctx context.Context) error {
		reply, err := s.do(ctx, command...)
		if err == nil && !strings.Contains(reply, want) {
			return fmt.Errorf("servers: %v does not say %q: %s", command, want, reply)
		}
		return err
	})
}

// RedisCluster is three masters that share the slots.
type RedisCluster struct {
	Nodes []*Redis
	Addrs []string
}

// StartRedisCluster starts a cluster whose nodes all take the given arguments.
func StartRedisCluster(args ...string) (*RedisCluster, error) {
	c := &RedisCluster{}
	if err := c.form(args); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *RedisCluster) form(args []string) error {
	const nodes, slots = 3, 16384
	for i := range nodes {
		bus := port(FreeAddr())
		node, err := StartRedis(slices.Concat([]string{"--cluster-enabled", "yes", "--cluster-port", bus}, args)...)
		if err != nil {
			return err
		}
		earlier := c.Nodes
		c.Nodes, c.Addrs = append(c.Nodes, node), append(c.Addrs, node.Addr)
		if err := node.awaitReply("OK", "cluster", "addslotsrange", i*slots/nodes, (i+1)*slots/nodes-1); err != nil {
			return err
		}
		for _, peer := range earlier {
			if err := peer.awaitReply("OK", "cluster", "meet", loopback, port(node.Addr), bus); err != nil {
				return err
			}
		}
	}
	for _, node := range c.Nodes {
		if err := node.awaitReply("cluster_state:ok", "cluster", "info"); err != nil {
			return err
		}
	}
	return nil
}

// Close ends every node and removes its data.
func (c *RedisCluster) Close() error { return closeAll(c.Nodes) }

// RedisSentinel is a master and its replica under one Sentinel, which promotes the replica
// about two seconds after the master stops answering.
type RedisSentinel struct {
	Master, Replica *Redis
	// MasterName and Addrs, the Sentinel's, are what a failover client needs.
	MasterName string
	Addrs      []string

	started []*Redis
}

// StartRedisSentinel starts the three and waits until a failover is possible.
func StartRedisSentinel() (*RedisSentinel, error) {
	s := &RedisSentinel{MasterName: "semel"}
	if err := s.form(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

const sentinelConfig = `sentinel monitor %[1]s 127.0.0.1 %[2]s 1
sentinel down-after-milliseconds %[1]s 2000
sentinel failover-timeout %[1]s 5000
`

func (s *RedisSentinel) form() (err error) {
	if s.Master, err = StartRedis(); err != nil {
		return err
	}
	s.started = append(s.started, s.Master)
	if s.Replica, err = StartRedis("--replicaof", loopback, port(s.Master.Addr)); err != nil {
		return err
	}
	s.started = append(s.started, s.Replica)
	if err := s.Replica.awaitReply("master_link_status:up", "info", "replication"); err != nil {
		return err
	}
	sentinel, err := startRedis(fmt.Sprintf(sentinelConfig, s.MasterName, port(s.Master.Addr)), "--sentinel")
	if err != nil {
		return err
	}
	s.started, s.Addrs = append(s.started, sentinel), []string{sentinel.Addr}
	return sentinel.awaitReply("master-link-status ok", "sentinel", "replicas", s.MasterName)
}

// Close ends the three servers and removes their data.
func (s *RedisSentinel) Close() error { return closeAll(s.started) }
