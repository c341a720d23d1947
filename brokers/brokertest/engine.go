package brokertest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/retry"
)

// A service is the effects of a handler, which outlast each Run.
type service struct {
	*suite

	mu      sync.Mutex
	effects []string
}

func (s *suite) newService() *service { return &service{suite: s} }

// run starts an instance whose handler has an effect whenever try returns nil.
func (v *service) run(try func(*consumer.Message) error) (stop func()) {
	config := consumer.Config{Name: v.name, NoOutageRule: true, Retry: retry.Policy{Attempts: 2, Initial: time.Millisecond}}
	source := v.broker.Source(v.T)
	handler := consumer.Lease(v.store, func(_ context.Context, m *consumer.Message) error {
		if err := try(m); err != nil {
			return err
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		v.effects = append(v.effects, string(m.Body))
		return nil
	})
	return v.background(func(ctx context.Context) error { return consumer.Run(ctx, config, source, handler) })
}

func succeed(*consumer.Message) error { return nil }

// await returns the effects once there are at least n.
func (v *service) await(n int) (effects []string) {
	v.Helper()
	v.eventually("the handler had its effects", func() bool {
		v.mu.Lock()
		defer v.mu.Unlock()
		effects = slices.Clone(v.effects)
		return len(effects) >= n
	})
	return effects
}

func keyed(key, body string) consumer.Message {
	return consumer.Message{Body: []byte(body), Headers: consumer.Headers{{Name: "Idempotency-Key", Value: key}}}
}

var engineContract = map[string]func(*suite){
	"resends and restarts repeat nothing and keep the order": func(s *suite) {
		bodies := numbers(300)
		var messages []consumer.Message
		for i, body := range bodies {
			messages = append(messages, keyed(bodies[i/2], bodies[i/2]), keyed(body, body))
		}
		s.broker.Publish(s.T, messages...)

		v := s.newService()
		for _, enough := range []int{20, 100, len(bodies)} {
			stop := v.run(func(m *consumer.Message) error {
				if m.Attempt == 1 && strings.HasSuffix(m.Key, "7") {
					return errors.New("try again")
				}
				return nil
			})
			v.await(enough)
			stop()
		}
		s.requireSame(bodies, v.await(len(bodies)))
	},

	"two instances share the work and double none of it": func(s *suite) {
		v, bodies := s.newService(), numbers(200)
		stop := v.run(succeed)
		v.run(succeed)
		s.publish(bodies[:100]...)
		v.await(50)
		stop()
		s.publish(bodies[100:]...)
		assert.ElementsMatch(s, bodies, v.await(len(bodies)))
	},

	"odd messages become letters and run once when replayed": func(s *suite) {
		bodies := []string{
			"", "\x00\xff\xfe", strings.Repeat("[", 50_000) + strings.Repeat("]", 50_000),
			strings.Repeat("x", s.broker.MaxBodySize()),
		}
		s.publish(append(bodies, "ordinary")...)
		v := s.newService()
		stop := v.run(func(m *consumer.Message) error {
			// A first replay fails too, and has to become a letter of its own.
			if m.Replays < 2 && string(m.Body) != "ordinary" {
				return errors.New("\"no\"\x00\r\n\xff")
			}
			return nil
		})
		v.await(1)

		letters := s.deadLetters()
		for replays := range 2 {
			var listed []*consumer.Letter
			s.eventually("each was a letter", func() bool { listed = s.list(letters); return len(listed) == len(bodies) })
			var got []string
			for _, l := range listed {
				got = append(got, string(l.Message.Body))
				assert.Equal(s, replays, l.Message.Replays)
				assert.Equal(s, 2, l.Attempts)
				assert.Equal(s, "\"no\"\x00\r\n\xff", l.Error)
			}
			s.requireSame(bodies, got)
			// Sending each twice is what an interrupted replay comes to.
			require.NoError(s, letters.Replay(s.Context(), listed))
			require.NoError(s, letters.Replay(s.Context(), listed))
		}
		v.await(len(bodies) + 1)
		stop()
		s.requireSame(bodies, v.await(1)[1:])
		assert.Empty(s, s.list(letters))
	},

	"a reused key is a letter that runs under a new key": func(s *suite) {
		s.broker.Publish(s.T, keyed("k", "first"))
		v := s.newService()
		v.run(succeed)
		v.await(1)
		s.broker.Publish(s.T, keyed("k", "second"), keyed("other", "third"))
		assert.Equal(s, []string{"first", "third"}, v.await(2))

		letters := s.deadLetters()
		var listed []*consumer.Letter
		s.eventually("there was a letter", func() bool { listed = s.list(letters); return len(listed) > 0 })
		require.Len(s, listed, 1)
		assert.Equal(s, consumer.ReasonMismatch, listed[0].Reason)
		listed[0].Rekey("k2")
		require.NoError(s, letters.Replay(s.Context(), listed))
		assert.Equal(s, []string{"first", "third", "second"}, v.await(3))
	},
}
