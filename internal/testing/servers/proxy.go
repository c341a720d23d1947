package servers

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// Proxy forwards a loopback address to a server, and spoils the connections on request.
type Proxy struct {
	// Addr is where clients connect.
	Addr string

	upstream string
	proxy    *toxiproxy.Proxy
}

// StartProxy starts a proxy in front of the address.
func StartProxy(upstream string) (*Proxy, error) { return startProxy(FreeAddr(), upstream) }

func startProxy(addr, upstream string) (*Proxy, error) {
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	p := &Proxy{addr, upstream, toxiproxy.NewProxy(api, "semel", addr, upstream)}
	return p, p.proxy.Start()
}

// Via rewrites a URL of the server so that it leads through the proxy.
func (p *Proxy) Via(url string) string { return strings.Replace(url, p.upstream, p.Addr, 1) }

// Cut closes every connection and refuses new ones.
func (p *Proxy) Cut() { p.proxy.Stop() }

// Delay makes every reply late.
func (p *Proxy) Delay(d time.Duration) {
	p.spoil("delay", "latency", fmt.Sprintf(`{"latency":%d}`, d.Milliseconds()))
}

// HoldReplies lets requests through and keeps the replies back, until Restore delivers them.
func (p *Proxy) HoldReplies() { p.spoil("hold", "latency", `{"latency":3600000}`) }

// DropReplies lets requests through and discards the replies. Restore then closes the
// connections, so a client never learns what became of its writes.
func (p *Proxy) DropReplies() { p.spoil("drop", "timeout", `{"timeout":0}`) }

func (p *Proxy) spoil(name, kind, attributes string) {
	_ = p.proxy.Toxics.RemoveToxic(context.Background(), name) // fails if it isn't there
	spec := fmt.Sprintf(`{"name":%q,"type":%q,"stream":"downstream","attributes":%s}`, name, kind, attributes)
	if _, err := p.proxy.Toxics.AddToxicJson(strings.NewReader(spec)); err != nil {
		panic(fmt.Sprintf("servers: proxy refused %s: %v", spec, err))
	}
}

// Restore ends every fault. It panics if the proxy's reserved port has been taken meanwhile.
func (p *Proxy) Restore() {
	p.proxy.Toxics.ResetToxics(context.Background())
	if err := p.proxy.Update(&toxiproxy.Proxy{Listen: p.Addr, Upstream: p.upstream, Enabled: true}); err != nil {
		panic(fmt.Sprintf("servers: proxy can't listen again: %v", err))
	}
}

// Close ends the proxy and its connections.
func (p *Proxy) Close() error {
	p.proxy.Toxics.ResetToxics(context.Background())
	p.proxy.Stop()
	return nil
}
