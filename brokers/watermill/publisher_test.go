package watermill_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/brokers/brokertest"
	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
)

// A keepingPublisher keeps what it is given, and has its user's way to refuse a large message.
type keepingPublisher struct {
	limit int
	mu    sync.Mutex
	kept  []*message.Message
}

func (p *keepingPublisher) Publish(_ string, messages ...*message.Message) error {
	if len(messages[0].Payload) > p.limit {
		return retry.Permanent(errors.New("too large"))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kept = append(p.kept, messages...)
	return nil
}

func (*keepingPublisher) Close() error { panic("it is its user's to close") }

func (p *keepingPublisher) stored(t *testing.T) (messages []consumer.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, msg := range p.kept {
		assert.Equal(t, msg.Metadata.Get(outbox.KeyHeader), msg.UUID)
		assert.NotEmpty(t, msg.Metadata.Get(watermill.RecordKeyMetadata))
		assert.NoError(t, msg.Context().Err())
		m := consumer.Message{Body: msg.Payload}
		for name, value := range msg.Metadata {
			m.Headers = append(m.Headers, consumer.HeaderField{Name: name, Value: value})
		}
		messages = append(messages, m)
	}
	return messages
}

func TestPublisherContract(t *testing.T) {
	t.Parallel()
	brokertest.RunPublisher(t, func(*testing.T) brokertest.Destination {
		p := &keepingPublisher{limit: 4096}
		return brokertest.Destination{Publisher: watermill.NewPublisher(p), Topic: "orders", Stored: p.stored, MaxSize: p.limit}
	})
}
