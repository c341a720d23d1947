package brokertest

import (
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
)

var deliveryContract = map[string]func(*suite){
	"backlog and new messages arrive whole and in order": func(s *suite) {
		headers := consumer.Headers{{Name: "A", Value: "2"}, {Name: "A", Value: "1"}, {Name: "b", Value: "x y"}}
		if s.has(HeaderMap) {
			headers = headers[1:]
		}
		s.broker.Publish(s.T, consumer.Message{Body: []byte("\x00\xff\r\n"), Headers: headers})
		in := s.start()
		first := in.expect("\x00\xff\r\n")[0]
		assert.Equal(s, s.broker.Topic(), first.Topic)
		assert.Equal(s, headers, first.Headers)
		assert.Empty(s, first.Key)
		assert.Zero(s, first.Replays)
		assert.NotEmpty(s, first.Position.Stream)
		assert.WithinDuration(s, time.Now(), first.Position.Time, time.Hour)

		s.publish(numbers(300)...)
		last, ids := first, map[string]bool{first.Position.ID: true}
		for _, d := range in.expect(numbers(300)...) {
			if d.Position.ID == "" {
				require.Greater(s, d.Position.Offset, last.Position.Offset, "a position needs an offset or an ID")
			} else {
				require.False(s, ids[d.Position.ID], "two messages have the ID %q", d.Position.ID)
			}
			last, ids[d.Position.ID] = d, true
		}

		info := in.Info()
		assert.NotEmpty(s, info.System)
		assert.Positive(s, info.Horizon)
		assert.NotEmpty(s, info.HorizonReason)
		if info.OrderBy == nil {
			require.True(s, s.has(Unordered), "the broker keeps an order, and FeedInfo.OrderBy gives none")
			return
		}
		firstLane, err := info.OrderBy(&first.Message)
		require.NoError(s, err)
		lastLane, err := info.OrderBy(&last.Message)
		require.NoError(s, err)
		assert.Equal(s, firstLane, lastLane)
	},

	"the unfinished come again in order at the same positions": func(s *suite) {
		bodies := numbers(200)
		s.publish(bodies...)
		in := s.start()
		before := in.expect(bodies...)
		ackAll(before[:50])
		in.stop()
		before[50].ack() // too late, so it may not count

		s.publish("later")
		in = s.start()
		var after []delivery
		for len(after) < 150 {
			if d := in.next(); string(d.Body) != "50" {
				after = append(after, d)
			}
		}
		s.requireSame(append(bodies[51:], "later"), bodiesOf(after))
		assert.Equal(s, before[51].Message, after[slices.Index(bodiesOf(after), "51")].Message)
	},

	"a later acknowledgement does not settle an earlier message": func(s *suite) {
		s.publish("unfinished", "done", "done too")
		in := s.start()
		ackAll(in.expect("unfinished", "done", "done too")[1:])
		in.stop()
		next := s.start()
		if s.has(Unordered) {
			for string(next.next().Body) != "unfinished" {
				s.Log("an acknowledged message came again, which is allowed")
			}
			return
		}
		next.expect("unfinished")
	},

	"what is held for longer than the lease is not delivered again": func(s *suite) {
		const lease = time.Second
		s.publish(numbers(10)...)
		in := s.start(func(sub *consumer.Subscription) { sub.Lease = lease })
		held := in.expect(numbers(10)...)
		in.expectNothing(2 * lease)
		ackAll(held)
		in.stop()

		s.publish("later")
		s.start().expect("later")
	},

	"no more messages are delivered than there is room for": func(s *suite) {
		bodies := numbers(20)
		s.publish(bodies...)
		in := s.start(func(sub *consumer.Subscription) { sub.MaxInFlight = 5 })
		var got []string
		for range 4 {
			held := in.take(5)
			in.expectNothing(lull / 3)
			ackAll(held)
			got = append(got, bodiesOf(held)...)
		}
		s.requireSame(bodies, got)
	},

	"only the last message may cross the room in bytes": func(s *suite) {
		kilobyte, huge := strings.Repeat("k", 1000), strings.Repeat("h", 50_000)
		if s.publish(slices.Repeat([]string{kilobyte}, 6)...); !s.has(Unordered) {
			s.publish(huge, "last")
		}
		in := s.start(func(sub *consumer.Subscription) { sub.MaxBytes = 2900 })
		for range 2 {
			held := in.expect(kilobyte, kilobyte, kilobyte)
			in.expectNothing(lull)
			ackAll(held)
		}
		if s.has(Unordered) {
			s.publish(huge, "last")
			first := in.next()
			first.ack()
			s.requireSame([]string{huge, "last"}, bodiesOf([]delivery{first, in.next()}))
			return
		}
		ackAll(in.expect(huge))
		in.expect("last")
	},

	"nothing is set up for dead letters that go elsewhere": func(s *suite) {
		s.publish("a")
		s.start(func(sub *consumer.Subscription) { sub.DeadLetters = false }).expect("a")
		for range 2 {
			_, err := s.broker.Source(s.T).DeadLetters(s.Context(), s.name)
			require.ErrorContains(s, err, s.name)
		}
	},
}

var fanOutContract = map[string]func(*suite){
	"consumers whose names differ only in odd characters are apart": func(s *suite) {
		s.publish("for both")
		for _, suffix := range []string{".eu west/ü", "*eu>west\\ü"} {
			in := s.start(func(sub *consumer.Subscription) { sub.Name += suffix })
			ackAll(in.expect("for both"))
			in.stop()
		}
	},

	"another consumer has its own letters and sees no replay": func(s *suite) {
		other := *s
		other.name += "-other"
		in, bystander := s.start(), other.start()
		in.putLetter(0)
		theirs := bystander.putLetter(0)

		letters := s.deadLetters()
		require.NoError(s, letters.Replay(s.Context(), s.list(letters)))
		in.expect("0")
		s.publish("later")
		bystander.expect("later")
		bystander.expectNothing(lull)
		assert.Equal(s, []*consumer.Letter{theirs}, other.list(other.deadLetters()))
	},
}
