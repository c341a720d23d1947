package main

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/semel-go/semel/internal/testing/servers"
)

const envNATS = "SEMEL_TEST_NATS"

// A lab holds what cases share: servers, backlogs, and the outcomes of earlier work.
type lab struct {
	options
	cleanups

	addresses   map[string]string // by environment variable
	backlogs    map[backlogKey]backlog
	sweeps      map[side]sweep
	ceilings    map[side]float64
	duels       map[[2]side]duel
	largeStores map[largeStoreKey]string // URLs
	// series counts the sets of keys that runs on a large store have used up.
	series  int
	command string
	// saved are the results, by case, whose tuning is used again.
	saved map[string]result
}

type backlogKey struct {
	workload
	route route
}

func newLab(o options) *lab {
	return &lab{
		options: o, addresses: map[string]string{}, backlogs: map[backlogKey]backlog{}, sweeps: map[side]sweep{},
		ceilings: map[side]float64{}, duels: map[[2]side]duel{}, largeStores: map[largeStoreKey]string{},
	}
}

// remember returns the value under key, and makes it the first time.
func remember[K comparable, V any](known map[K]V, key K, produce func() (V, error)) (V, error) {
	if value, ok := known[key]; ok {
		return value, nil
	}
	value, err := produce()
	if err == nil {
		known[key] = value
	}
	return value, err
}

// address returns that of the server which the variable names, or else of one that it starts.
func (l *lab) address(variable string) (string, error) {
	return remember(l.addresses, variable, func() (string, error) {
		if address := os.Getenv(variable); address != "" {
			return address, nil
		}
		log.Printf("  starting a server, as %s names none", variable)
		server, address, err := startServer(variable)
		if err == nil {
			l.closeLater(server)
		}
		return address, err
	})
}

func startServer(variable string) (io.Closer, string, error) {
	switch variable {
	case servers.EnvPostgres:
		return start(servers.StartPostgres, func(s *servers.Postgres) string { return s.URL })
	case servers.EnvRedis:
		return start(servers.StartRedis, func(s *servers.Redis) string { return s.URL })
	case servers.EnvKafka:
		return start(servers.StartKafka, func(s *servers.Kafka) string { return strings.Join(s.Addrs, ",") })
	}
	return start(servers.StartNATSProcess, func(s *servers.NATSProcess) string { return s.URL })
}

func start[S io.Closer](launch func(settings ...string) (S, error), address func(S) string) (io.Closer, string, error) {
	server, err := launch()
	if err != nil {
		return nil, "", err
	}
	return server, address(server), nil
}

// newName suits a database, a stream, a topic and a consumer alike.
func newName() string { return "bench_" + strings.ToLower(rand.Text()[:8]) }

// cleanups run last in, first out, also after an interrupt.
type cleanups []func(context.Context) error

func (c *cleanups) later(cleanup func(context.Context) error) { *c = append(*c, cleanup) }

func (c *cleanups) closeLater(closer io.Closer) {
	c.later(func(context.Context) error { return closer.Close() })
}

func (c *cleanups) close() (err error) {
	for _, cleanup := range slices.Backward(*c) {
		err = errors.Join(err, cleanup(context.Background()))
	}
	*c = nil
	return err
}
