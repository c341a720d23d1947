package testenv

import "go.uber.org/goleak"

// IgnoreServers lets goleak pass over goroutines of the servers that run in a test's process.
// Toxiproxy can strand some when a connection closes while a fault is being added or removed,
// and NATS waits a while for the origin of a mirror or a stream with sources.
func IgnoreServers() []goleak.Option {
	const natsStream = "github.com/nats-io/nats-server/v2/server.(*stream)"
	const toxiproxy = "github.com/Shopify/toxiproxy/v2"
	return []goleak.Option{
		goleak.IgnoreAnyFunction(natsStream + ".trySetupSourceConsumer.func3"),
		goleak.IgnoreAnyFunction(natsStream + ".setupMirrorConsumer.func3"),
		goleak.IgnoreAnyFunction(toxiproxy + "/toxics.(*ToxicStub).Run"),
		goleak.IgnoreAnyFunction(toxiproxy + ".(*ToxicLink).read"),
		goleak.IgnoreAnyFunction(toxiproxy + ".(*ToxicLink).write"),
	}
}
