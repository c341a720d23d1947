package watermill_test

import (
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

// BenchmarkNewKey calls each middleware directly, with no router around it.
func BenchmarkNewKey(b *testing.B) {
	semel := func(config watermill.Config) func(*testing.B) message.HandlerMiddleware {
		return func(b *testing.B) message.HandlerMiddleware {
			s := memory.New(memory.Options{Capacity: 1 << 30, MaxBytes: 1 << 40})
			b.Cleanup(func() { s.Close() })
			return watermill.Middleware(s, config)
		}
	}
	for name, newMiddleware := range map[string]func(*testing.B) message.HandlerMiddleware{
		"Deduplicator": func(*testing.B) message.HandlerMiddleware {
			return (&middleware.Deduplicator{KeyFactory: middleware.NewMessageHasherFromMetadataField("ref")}).Middleware
		},
		"metadata key": semel(watermill.Config{Name: "bench", Key: consumer.Header("ref"), Fingerprint: store.Fingerprinting{Off: true}}),
		"defaults":     semel(watermill.Config{Name: "bench"}),
	} {
		b.Run(name, func(b *testing.B) {
			handle := newMiddleware(b)(func(*message.Message) ([]*message.Message, error) { return nil, nil })
			msg := message.NewMessageWithContext(b.Context(), "", []byte(`{"account":"a1","cents":100,"ref":"r1"}`))
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				msg.UUID = strconv.Itoa(i)
				msg.Metadata["ref"] = msg.UUID
				if _, err := handle(msg); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
