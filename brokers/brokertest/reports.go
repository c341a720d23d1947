package brokertest

import (
	"slices"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/semel-go/semel/consumer"
)

var reportContract = map[string]func(*suite){
	"the backlog counts what has not been delivered": func(s *suite) {
		s.publish(numbers(12)...)
		in := s.start(func(sub *consumer.Subscription) { sub.MaxInFlight = 5 })
		held := in.take(5)
		s.eventually("the backlog was 7", func() bool { return in.backlog.Load() == 7 })
		for _, count := range []int{5, 2} {
			ackAll(held)
			held = in.take(count)
		}
		s.eventually("the backlog was 0", func() bool { return in.backlog.Load() == 0 })
	},

	"an instance that takes over no longer stands by": func(s *suite) {
		ordered := func(sub *consumer.Subscription) {
			sub.OrderBy, sub.SharedKeys, sub.Lease = consumer.BySubject, true, 10*time.Second
		}
		s.publish("first")
		first := s.start(ordered)
		ackAll(first.expect("first"))
		s.eventually("the instance with the messages was active", func() bool { return !first.standsBy() })
		second := s.start(ordered)
		time.Sleep(lull) // for it to join, or to stand by
		first.stop()

		s.publish("second")
		for d := second.next(); string(d.Body) != "second"; d = second.next() {
			d.ack() // The first may come again.
		}
		s.eventually("the instance with the messages was active", func() bool { return !second.standsBy() })
	},
}

var dropContract = map[string]func(*suite){
	"messages that the broker drops are reported as lost": func(s *suite) {
		s.dropped = true
		s.publish("handled")
		in := s.start()
		ackAll(in.expect("handled"))
		unhandled := slices.Repeat([]string{"dropped"}, 3)
		s.publish(unhandled...)
		in.expect(unhandled...)
		in.stop()

		s.broker.(Dropper).Drop(s.T)
		s.publish("later")
		in = s.start()
		in.expect("later")
		s.eventually("the loss was reported", func() bool { return in.lost.Load() > 0 })
		assert.EqualValues(s, 3, in.lost.Load())
	},
}
