package testenv

import "go.uber.org/goleak"

// IgnoreProxies lets goleak pass over Toxiproxy's own goroutines. It can strand
// them when a connection closes while a fault is being added or removed.
func IgnoreProxies() []goleak.Option {
	const toxiproxy = "github.com/Shopify/toxiproxy/v2"
	return []goleak.Option{
		goleak.IgnoreAnyFunction(toxiproxy + "/toxics.(*ToxicStub).Run"),
		goleak.IgnoreAnyFunction(toxiproxy + ".(*ToxicLink).read"),
		goleak.IgnoreAnyFunction(toxiproxy + ".(*ToxicLink).write"),
	}
}
