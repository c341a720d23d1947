package servers

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// NATS is a JetStream server inside this process.
type NATS struct {
	Addr string
	URL  string
	// Server is the running server, and is replaced by each Start.
	Server *server.Server

	options *server.Options
}

// StartNATS starts an embedded server. Each function given may change its options.
func StartNATS(configure ...func(*server.Options)) (*NATS, error) {
	dir, err := os.MkdirTemp("", "semel-nats-")
	if err != nil {
		return nil, err
	}
	addr := FreeAddr()
	s := &NATS{Addr: addr, URL: "nats://" + addr, options: &server.Options{
		Host: loopback, Port: portNumber(addr), JetStream: true, StoreDir: dir, NoLog: true, NoSigs: true,
	}}
	for _, change := range configure {
		change(s.options)
	}
	if err := s.Start(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func portNumber(addr string) int { return int(netip.MustParseAddrPort(addr).Port()) }

// Start runs the server and waits until it takes connections. It does nothing if it is running.
func (s *NATS) Start() error {
	if s.Server != nil && s.Server.Running() {
		return nil
	}
	srv, err := server.NewServer(s.options.Clone())
	if err != nil {
		return fmt.Errorf("servers: nats: %w", err)
	}
	s.Server = srv
	srv.Start()
	if !srv.ReadyForConnections(startTimeout) {
		return fmt.Errorf("servers: nats did not start in %s", startTimeout)
	}
	return nil
}

// Stop shuts the server down cleanly.
func (s *NATS) Stop() error {
	if s.Server != nil {
		s.Server.Shutdown()
		s.Server.WaitForShutdown()
	}
	return nil
}

// Kill is Stop, since an embedded server can't crash alone. StartNATSProcess gives one that can.
func (s *NATS) Kill() error { return s.Stop() }

// Close stops the server and removes its data.
func (s *NATS) Close() error { return errors.Join(s.Stop(), os.RemoveAll(s.options.StoreDir)) }

// NATSCluster is three embedded JetStream servers.
type NATSCluster struct {
	Nodes []*NATS
	// URL lists every node, as nats.Connect takes them.
	URL string
}

// StartNATSCluster starts a cluster and waits until it can place a stream of three replicas.
func StartNATSCluster(configure ...func(*server.Options)) (*NATSCluster, error) {
	routes := []string{FreeAddr(), FreeAddr(), FreeAddr()}
	c := &NATSCluster{}
	var urls []string
	for i, route := range routes {
		join := func(o *server.Options) {
			o.ServerName = fmt.Sprint("node", i)
			o.Cluster = server.ClusterOpts{Name: "semel", Host: loopback, Port: portNumber(route)}
			o.Routes = server.RoutesFromStr("nats://" + strings.Join(routes, ",nats://"))
		}
		node, err := StartNATS(append([]func(*server.Options){join}, configure...)...)
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.Nodes, urls = append(c.Nodes, node), append(urls, node.URL)
	}
	c.URL = strings.Join(urls, ",")
	if err := await(nil, c.formed); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *NATSCluster) formed(context.Context) error {
	peers := 0
	for _, node := range c.Nodes {
		if !node.Server.JetStreamIsCurrent() {
			return fmt.Errorf("servers: nats: %s has not joined the cluster", node.Addr)
		}
		peers += len(node.Server.JetStreamClusterPeers()) // the leader alone lists them
	}
	if peers != len(c.Nodes) {
		return errors.New("servers: nats: no leader knows every node")
	}
	return nil
}

// Close stops every node and removes its data.
func (c *NATSCluster) Close() error { return closeAll(c.Nodes) }

// NATSProcess is a JetStream server in a process of its own.
type NATSProcess struct {
	*Process
	Addr string
	URL  string
}

// EnvNATSServer names a program to run as a process in place of go.mod's nats-server, such as an older release.
const EnvNATSServer = "SEMEL_TEST_NATS_SERVER"

// StartNATSProcess builds the nats-server that go.mod requires, once, and runs it. The
// settings are lines for the jetstream block of its configuration, such as "sync_interval: always".
func StartNATSProcess(settings ...string) (*NATSProcess, error) {
	s, err := newNATSProcess()
	if err != nil {
		return nil, err
	}
	s.ready = s.ping
	return s, s.launch(s.configuration(strings.Join(settings, "\n"), ""))
}

// StartNATSProcessCluster starts three servers named node0 to node2, and waits until they
// have a leader. They tell clients of no other address, so proxies can stand before them.
func StartNATSProcessCluster() (nodes []*NATSProcess, err error) {
	routes := []string{FreeAddr(), FreeAddr(), FreeAddr()}
	for i, route := range routes {
		node, err := newNATSProcess()
		if err == nil {
			err = node.launch(node.configuration("", fmt.Sprintf(
				"server_name: node%d\ncluster {\nname: semel\nlisten: %q\nno_advertise: true\nroutes: [\"nats://%s\"]\n}",
				i, route, strings.Join(routes, `", "nats://`))))
		}
		if err != nil {
			return nil, errors.Join(err, closeAll(nodes))
		}
		nodes = append(nodes, node)
	}
	// No node answers until a majority runs.
	for _, node := range nodes {
		node.ready = node.ping
		if err := await(node.exited, node.ready); err != nil {
			return nil, errors.Join(err, closeAll(nodes))
		}
	}
	return nodes, nil
}

func newNATSProcess() (*NATSProcess, error) {
	const program = "nats-server"
	path := os.Getenv(EnvNATSServer)
	if path == "" {
		dir, err := cached(program+"-"+server.VERSION, func(dir string) error {
			return Build("github.com/nats-io/nats-server/v2", filepath.Join(dir, program))
		})
		if err != nil {
			return nil, err
		}
		path = filepath.Join(dir, program)
	}
	p, err := NewProcess(path, "-c", "nats.conf")
	if err != nil {
		return nil, err
	}
	addr := FreeAddr()
	return &NATSProcess{p, addr, "nats://" + addr}, nil
}

func (s *NATSProcess) configuration(jetStream, more string) map[string]string {
	return map[string]string{"nats.conf": fmt.Sprintf("listen: %q\njetstream {\nstore_dir: %q\n%s\n}\n%s\n", s.Addr, s.Dir, jetStream, more)}
}

func (s *NATSProcess) ping(ctx context.Context) error {
	conn, err := nats.Connect(s.URL)
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	_, err = js.AccountInfo(ctx)
	return err
}
