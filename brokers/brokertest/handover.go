package brokertest

import (
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/consumer"
)

func sharedKeys(sub *consumer.Subscription) { sub.SharedKeys = true }

var handoverContract = map[string]func(*suite){
	"what finishes during a drain is acknowledged": func(s *suite) {
		s.publish("finishes", "doesn't")
		in := s.start()
		in.onDrain.Store(new(sync.OnceFunc(in.expect("finishes", "doesn't")[0].ack)))
		in.stop()
		next := s.start()
		next.expect("doesn't")
		next.expectNothing(lull)
	},

	"what is released goes to the next owner while its handlers finish": func(s *suite) {
		s.publish("quick", "slow")
		in := s.start(sharedKeys)
		held := in.expect("quick", "slow")

		// A Source need not release. One that only drains keeps what it has until then.
		var released atomic.Bool
		finishQuick, ending, takenOver := sync.OnceFunc(held[0].ack), make(chan struct{}), make(chan struct{})
		noteEnding := sync.OnceFunc(func() { finishQuick(); close(ending) })
		in.onRelease.Store(new(func() { released.Store(true); noteEnding() }))
		in.onDrain.Store(new(func() {
			if noteEnding(); released.Load() {
				<-takenOver
			}
		}))
		defer close(takenOver)
		in.cancel()
		receive(s, ending)

		next := s.start(sharedKeys)
		assert.Equal(s, held[1].Message, next.expect("slow")[0].Message)
		next.expectNothing(lull)
	},
}
