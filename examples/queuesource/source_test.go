package main

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/semel-go/semel/brokers/brokertest"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/examples/queuesource/queue"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestContract(t *testing.T) {
	brokertest.Run(t, func(*testing.T) brokertest.Harness { return harness{new(queue.Broker)} },
		brokertest.Unordered, brokertest.OneConsumer, brokertest.HeaderMap)
}

type harness struct{ broker *queue.Broker }

func (harness) Topic() string { return "payments" }

func (h harness) Source(*testing.T) brokertest.Source { return source{h.broker, h.Topic()} }

func (harness) MaxBodySize() int { return maxRecord / 4 }

func (h harness) Publish(_ *testing.T, messages ...consumer.Message) {
	for _, m := range messages {
		attributes := map[string]string{}
		for _, header := range m.Headers {
			attributes[header.Name] = header.Value
		}
		h.broker.Queue(h.Topic()).Send(m.Body, attributes)
	}
}

func Example() {
	main()
	// Output: charged pay-1
}
