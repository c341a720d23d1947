package telemetry

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/semel-go/semel/observe"
)

const (
	consumerKey  = attribute.Key("semel.consumer")
	outcomeKey   = attribute.Key("semel.outcome")
	keyOriginKey = attribute.Key("semel.key.origin")
	failedKey    = attribute.Key("semel.failed")
	attemptKey   = attribute.Key("semel.attempt")
)

// maxConsumers bounds the series of a program that makes names from its input.
// Further names share the series of otherConsumers.
const (
	maxConsumers   = 256
	otherConsumers = "_other"
)

// A series holds one consumer's counts, which are read when metrics are
// collected, and its attributes, which are built once.
type series struct {
	name     attribute.KeyValue
	plain    []metric.RecordOption
	byResult byResult

	inFlight, outages, lost atomic.Int64
	progress                progress
	messages                [observe.KeyReplay + 1][observe.Parked + 1]atomic.Int64
}

// byResult has the attributes for a measurement that succeeded or failed.
type byResult struct{ succeeded, failed []metric.RecordOption }

func newByResult(attributes ...attribute.KeyValue) byResult {
	return byResult{
		succeeded: recordWith(append(slices.Clone(attributes), failedKey.Bool(false))...),
		failed:    recordWith(append(slices.Clone(attributes), failedKey.Bool(true))...),
	}
}

func (b *byResult) pick(failed bool) []metric.RecordOption {
	if failed {
		return b.failed
	}
	return b.succeeded
}

func recordWith(attributes ...attribute.KeyValue) []metric.RecordOption {
	return []metric.RecordOption{metric.WithAttributeSet(attribute.NewSet(attributes...))}
}

// consumers finds a series by name, with no lock once it exists.
type consumers struct {
	byName sync.Map

	mu  sync.Mutex
	all []*series
}

func (c *consumers) get(name string) *series {
	if s := c.find(name); s != nil {
		return s
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.all) >= maxConsumers && c.find(name) == nil {
		name = otherConsumers
	}
	s := c.find(name)
	if s == nil {
		label := consumerKey.String(validText(name))
		s = &series{name: label, plain: recordWith(label), byResult: newByResult(label)}
		c.byName.Store(name, s)
		c.all = append(c.all, s)
	}
	return s
}

func (c *consumers) find(name string) *series {
	found, _ := c.byName.Load(name)
	s, _ := found.(*series)
	return s
}

func (c *consumers) list() []*series {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clip(c.all)
}

// validText replaces what isn't UTF-8, for which an exporter drops a whole batch.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
