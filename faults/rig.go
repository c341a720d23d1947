package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/semel-go/semel/internal/testing/servers"
)

// A site holds the servers that trials share, and that no fault touches.
type site struct {
	// postgres is a superuser's URL. It holds the ledgers that are outside the store.
	postgres string
	// kafka, if set, spares each trial a broker of its own. Its plan can have no broker fault.
	kafka []string
}

// A rig is one trial's servers. Its URLs lead straight to them.
type rig struct {
	// name is that of the topic and the consumer.
	name                           string
	storeURL, brokerURL, ledgerURL string
	storeAddr                      string

	storeServer *servers.Process
	// A cluster has three servers, with a proxy before each.
	brokerServers []*servers.Process
	brokerProxies []*servers.Proxy
	broker        broker
	ledger        *ledger

	closers []func() error
}

func newRig(ctx context.Context, c combination, at site, dir string) (*rig, error) {
	r := &rig{name: "faults_" + strings.ToLower(rand.Text()[:10])}
	err := r.startStore(c.Store, dir)
	if err == nil {
		err = r.startBroker(ctx, c, at)
	}
	if err == nil {
		err = r.createLedger(ctx, c.Mode, at)
	}
	if err == nil && c.Mode.chained() {
		err = r.buildChain(ctx, c)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *rig) own(c io.Closer) { r.closers = append(r.closers, c.Close) }

func (r *rig) Close() error {
	var err error
	for _, closer := range slices.Backward(r.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (r *rig) startStore(kind storeKind, dir string) error {
	switch kind {
	case inSQLite:
		r.storeURL = sqliteScheme + filepath.Join(dir, "store.db")
		return nil
	case inPostgres:
		s, err := servers.StartPostgres()
		if err != nil {
			return err
		}
		r.storeServer, r.storeAddr, r.storeURL = s.Process, s.Addr, s.URL
	case inRedis:
		// With the default, a busy disk can make Redis confirm a write before it is in the file.
		s, err := servers.StartRedis("--appendfsync", "always")
		if err != nil {
			return err
		}
		r.storeServer, r.storeAddr, r.storeURL = s.Process, s.Addr, s.URL
	case inNATSKV:
		s, err := servers.StartNATSProcess()
		if err != nil {
			return err
		}
		r.storeServer, r.storeAddr, r.storeURL = s.Process, s.Addr, s.URL
	}
	r.own(r.storeServer)
	return nil
}

func (r *rig) startNATS(ctx context.Context, c combination) (err error) {
	nodes := make([]*servers.NATSProcess, 1)
	if c.onCluster() {
		nodes, err = servers.StartNATSProcessCluster()
	} else {
		nodes[0], err = servers.StartNATSProcess()
	}
	if err != nil {
		return err
	}
	var urls []string
	for _, node := range nodes {
		r.own(node)
		r.brokerServers, urls = append(r.brokerServers, node.Process), append(urls, node.URL)
	}
	for _, node := range nodes {
		if err := r.addProxy(servers.StartProxy(node.Addr)); err != nil {
			return err
		}
	}
	r.brokerURL = strings.Join(urls, ",")
	return r.adopt(newJetStream(ctx, r.brokerURL, r.name, len(nodes)))
}

func (r *rig) addProxy(proxy *servers.Proxy, err error) error {
	if err == nil {
		r.brokerProxies = append(r.brokerProxies, proxy)
		r.own(proxy)
	}
	return err
}

func (r *rig) startBroker(ctx context.Context, c combination, at site) error {
	if c.Broker == onNATS {
		return r.startNATS(ctx, c)
	}
	addrs := at.kafka
	if addrs == nil {
		s, err := servers.StartKafka()
		if err != nil {
			return err
		}
		r.own(s)
		if err := r.addProxy(s.StartProxy()); err != nil {
			return err
		}
		r.brokerServers, addrs = []*servers.Process{s.Process}, s.Addrs
	}
	r.brokerURL = "kafka://" + strings.Join(addrs, ",")
	return r.adopt(newKafka(ctx, addrs, r.name))
}

func (r *rig) adopt(b broker, err error) error {
	if err == nil {
		r.broker = b
		r.own(b)
	}
	return err
}

func (r *rig) createLedger(ctx context.Context, m mode, at site) (err error) {
	r.ledgerURL = r.storeURL
	if !m.ledgerInStore() {
		if r.ledgerURL, err = servers.CreateDatabase(ctx, at.postgres, r.name); err != nil {
			return err
		}
		r.closers = append(r.closers, func() error {
			return servers.DropDatabase(context.WithoutCancel(ctx), at.postgres, r.name)
		})
	}
	if r.ledger, err = openLedger(r.ledgerURL); err != nil {
		return err
	}
	r.own(r.ledger)
	return r.ledger.create(ctx)
}

// newFleet prepares the seats, whose instances reach the broker and the store through proxies.
func (r *rig) newFleet(c combination, logFile string) (*fleet, error) {
	f := &fleet{}
	for i := range fleetSize + 1 {
		s := &seat{wanted: i < fleetSize, config: workerConfig{
			combination: c, Name: r.name, LogFile: logFile,
			BrokerURL: r.brokerURL, StoreURL: r.storeURL, LedgerURL: r.ledgerURL,
		}}
		var addrs []string
		for _, proxy := range r.brokerProxies {
			addrs = append(addrs, proxy.Addr)
			s.config.BrokerURL = string(c.Broker) + "://" + strings.Join(addrs, ",")
		}
		if c.shards() > 0 {
			s.config.BrokerURL += fmt.Sprint("?shards=", c.shards())
		}
		if r.storeServer != nil {
			var err error
			if s.storeProxy, err = servers.StartProxy(r.storeAddr); err != nil {
				return nil, err
			}
			r.own(s.storeProxy)
			s.config.StoreURL, s.config.LedgerURL = s.storeProxy.Via(r.storeURL), s.storeProxy.Via(r.ledgerURL)
		}
		f.seats = append(f.seats, s)
	}
	r.own(f)
	return f, nil
}
