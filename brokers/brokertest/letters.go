package brokertest

import (
	"crypto/rand"
	"fmt"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

// putLetter stores letter number n, after each change has been made to it.
func (in *instance) putLetter(n int, changes ...func(*consumer.Letter)) *consumer.Letter {
	in.Helper()
	l := &consumer.Letter{
		ID: fmt.Sprintf("%020x", n), Consumer: in.sub.Name, Reason: consumer.ReasonExhausted,
		Error: "\"quoted\"\x00\r\n\xff", Attempts: 3, Time: time.Unix(1700000001, 1).UTC(),
		Message: consumer.Message{
			Topic: in.broker.Topic(), Body: fmt.Append(nil, n), Key: "key", ID: store.ID{1},
			Headers: consumer.Headers{
				{Name: "Nats-Msg-Id", Value: "same"}, {Name: "Nats-Expected-Stream", Value: "other"},
				{Name: "a b:\xff", Value: " \r\n"}, {Name: "null", Null: true},
			},
			Position: consumer.Position{Stream: "source", Offset: int64(n), Time: time.Unix(1700000000, 0).UTC()},
		},
	}
	for _, change := range changes {
		change(l)
	}
	require.NoError(in, in.Put(in.Context(), l))
	return l
}

// oversize makes a letter too large for one record.
func (s *suite) oversize(l *consumer.Letter) {
	l.Message.Body = make([]byte, s.broker.MaxBodySize())
	rand.Read(l.Message.Body)
}

// replayOf is the message that a replay of l delivers.
func replayOf(l *consumer.Letter) consumer.Message {
	m := l.Message
	m.Replays, m.Key, m.ID = m.Replays+1, "", store.ID{}
	return m
}

var letterContract = map[string]func(*suite){
	"letters are listed exactly and once until discarded": func(s *suite) {
		in := s.start()
		tombstone := func(l *consumer.Letter) { l.Message.Body, l.Message.RecordKey = nil, []byte{} }
		want := []*consumer.Letter{in.putLetter(0), in.putLetter(1, s.oversize), in.putLetter(2, tombstone), in.putLetter(3)}
		in.putLetter(0)
		in.putLetter(1, func(l *consumer.Letter) { *l = *want[1] })

		letters := s.deadLetters()
		for l, err := range letters.List(s.Context()) {
			require.NoError(s, err)
			require.Contains(s, want, l)
			break
		}
		listed := s.list(letters)
		require.ElementsMatch(s, want, listed)

		for range 2 {
			require.NoError(s, letters.Discard(s.Context(), listed[1:]))
		}
		assert.Equal(s, listed[:1], s.list(s.deadLetters()))
		in.expectNothing(lull)
	},

	"replays arrive in order under their original identity": func(s *suite) {
		in := s.start()
		var want []*consumer.Letter
		for n := range 30 {
			want = append(want, in.putLetter(n))
		}
		letters := s.deadLetters()
		for l, err := range letters.List(s.Context()) {
			require.NoError(s, err)
			require.NoError(s, letters.Replay(s.Context(), []*consumer.Letter{l}))
		}
		for n, d := range in.expect(numbers(len(want))...) {
			require.Equal(s, replayOf(want[n]), d.Message)
		}
		assert.Empty(s, s.list(letters))
	},

	"a large replay waits for an instance that settles it": func(s *suite) {
		in := s.start()
		want := replayOf(in.putLetter(0, s.oversize))
		in.stop()
		letters := s.deadLetters()
		require.NoError(s, letters.Replay(s.Context(), s.list(letters)))
		assert.Empty(s, s.list(letters))

		for _, settle := range []bool{false, true} {
			in = s.start()
			d := in.next()
			require.True(s, assert.ObjectsAreEqual(want, d.Message), "the replay differs from the original")
			if settle {
				d.ack()
			}
			in.stop()
		}
		s.publish("later")
		in = s.start()
		in.expect("later")
		in.expectNothing(lull)
		assert.Empty(s, s.list(letters))
	},

	"a mismatch is replayed only under a new key": func(s *suite) {
		in := s.start()
		want := replayOf(in.putLetter(0, func(l *consumer.Letter) { l.Reason = consumer.ReasonMismatch }))
		letters := s.deadLetters()
		require.ErrorIs(s, letters.Replay(s.Context(), s.list(letters)), store.ErrMismatch)

		listed := s.list(letters)
		require.Len(s, listed, 1)
		listed[0].Rekey("new")
		require.NoError(s, letters.Replay(s.Context(), listed))
		want.Key = "new"
		assert.Equal(s, want, in.next().Message)
	},

	"a lane's letter is replayed as a release, and stays": func(s *suite) {
		in := s.start()
		parked := func(l *consumer.Letter) { l.Lane, l.Reason = "0a1b", consumer.ReasonParked }
		want := in.putLetter(0, parked)
		in.putLetter(0, parked)
		letters := s.deadLetters()
		require.NoError(s, letters.Replay(s.Context(), s.list(letters)))
		assert.Equal(s, &consumer.Release{Lane: want.Lane, LetterID: want.ID, Reason: want.Reason}, in.next().Release)
		assert.Equal(s, []*consumer.Letter{want}, s.list(letters))
	},
}
