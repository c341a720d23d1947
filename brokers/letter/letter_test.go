package letter_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

const roomy = 1 << 20

// broker is a PartStore and a sink in memory.
type broker struct {
	parts   map[letter.Part][]byte
	letters []*consumer.Letter
	down    error
}

func newBroker() *broker { return &broker{parts: map[letter.Part][]byte{}} }

func (b *broker) PutPart(_ context.Context, p letter.Part, data []byte) (int64, error) {
	p.Offset = int64(100 + p.Number)
	b.parts[p] = bytes.Clone(data)
	return p.Offset, b.down
}

func (b *broker) GetPart(_ context.Context, p letter.Part) ([]byte, error) {
	data, ok := b.parts[p]
	if !ok {
		return nil, letter.ErrGone
	}
	return data, b.down
}

func (b *broker) Put(_ context.Context, l *consumer.Letter) error {
	b.letters = append(b.letters, l)
	return b.down
}

func (b *broker) open(record []byte) (letter.Replay, error) {
	sub := consumer.Subscription{Name: "billing", Logger: slog.New(slog.DiscardHandler)}
	return letter.ReplayReader{Subscription: sub, Parts: b, Sink: b}.Open(context.Background(), consumer.Message{Body: record})
}

func sample() *consumer.Letter {
	return &consumer.Letter{
		ID: "0123456789abcdef0123", Consumer: "billing", Reason: consumer.ReasonExhausted,
		Error: "\"no\"\x00\r\n\xff", Attempts: 10, Time: time.Unix(1700000001, 2).UTC(),
		Message: consumer.Message{
			Topic: "pay", Body: []byte("{}"), RecordKey: []byte{}, Key: "k", ID: store.ID{15: 7}, Replays: 1,
			Headers:  consumer.Headers{{Name: "a", Value: " \xfe\n"}, {Name: "a", Null: true}},
			Position: consumer.Position{Stream: "PAY", Partition: 3, Offset: 42, Time: time.Unix(1700000000, 1).UTC()},
		},
	}
}

func large() *consumer.Letter {
	l := sample()
	l.Message.Body = bytes.Repeat([]byte("0123456789"), 50)
	return l
}

func TestStoredFormatsDoNotChange(t *testing.T) {
	for name, c := range map[string]struct {
		encode func(context.Context, letter.PartStore, *consumer.Letter, int) ([]byte, error)
		letter *consumer.Letter
		want   string
	}{
		"letter": {letter.Encode, sample(), "" +
			"73656d656c014c2830313233343536373839616263646566303132330e62696c6c696e671265786861757374656410226e6f" +
			"22000d0aff1482c49fd50c0406504159065480c49fd50c020200000000000000000000000000000000070006706179026b04" +
			"02610620fe0a0002610001000000047b7d"},
		"index": {letter.Encode, large(), "" +
			"73656d656c014c2830313233343536373839616263646566303132330e62696c6c696e671265786861757374656410226e6f" +
			"22000d0aff1482c49fd50c0406504159065480c49fd50c0202000000000000000000000000000000000704c801ca01800a70" +
			"83a1a1fc411de9e3d9272a9bb1e5a4d237c3b19ae7c02b9e6d5c725289"},
		"replay": {letter.EncodeReplay, sample(), "" +
			"73656d656c01522830313233343536373839616263646566303132330e62696c6c696e67000000ffdb8ff9ce030006504159" +
			"065480c49fd50c020400000000000000000000000000000000000006706179000402610620fe0a0002610001000000047b7d"},
	} {
		record, err := c.encode(t.Context(), newBroker(), c.letter, 300)
		require.NoError(t, err)
		assert.Equal(t, c.want, hex.EncodeToString(record), name)
	}
}

func FuzzLetterComesBackExactly(f *testing.F) {
	f.Add([]byte("{}"), "text", false, uint16(5000))
	f.Add([]byte{}, "", false, uint16(0))
	f.Add([]byte{}, "\x00\xff\r\n", true, uint16(0))
	f.Add(bytes.Repeat([]byte{0xff}, 3000), strings.Repeat("k", 700), false, uint16(900))
	f.Fuzz(func(t *testing.T, body []byte, text string, tombstone bool, spare uint16) {
		want, b, limit := sample(), newBroker(), 400+len(body)/10+len(text)/2+int(spare)
		if want.Message.Body = append([]byte{}, body...); tombstone {
			want.Message.Body = nil
		}
		want.Message.Key, want.Message.Topic = text, text
		want.Message.Headers = append(want.Message.Headers, consumer.HeaderField{Name: text, Value: text})

		record, err := letter.Encode(t.Context(), b, want, limit)
		require.NoError(t, err)
		assert.LessOrEqual(t, len(record), limit)
		got, parts, err := letter.Decode(t.Context(), b, record)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Len(t, parts, len(b.parts))
		for _, data := range b.parts {
			assert.LessOrEqual(t, len(data), limit)
		}
	})
}

func FuzzDecodeYieldsALetterOrSaysWhyNot(f *testing.F) {
	for _, l := range []*consumer.Letter{sample(), large()} {
		record, err := letter.Encode(f.Context(), newBroker(), l, 300)
		require.NoError(f, err)
		f.Add(record)
		f.Add(record[:len(record)/2])
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		l, _, err := letter.Decode(t.Context(), newBroker(), record)
		if err == nil {
			assert.True(t, letter.IsID(l.ID))
		} else if !errors.Is(err, letter.ErrGone) {
			assert.ErrorIs(t, err, letter.ErrUnreadable)
		}
	})
}

func TestCutOrNewerRecordsAreUnreadable(t *testing.T) {
	record, err := letter.Encode(t.Context(), nil, sample(), roomy)
	require.NoError(t, err)
	for size := range record {
		_, _, err := letter.Decode(t.Context(), nil, record[:size])
		require.ErrorIs(t, err, letter.ErrUnreadable, "cut to %d bytes", size)
	}
	record[len("semel")] = 4
	_, _, err = letter.Decode(t.Context(), nil, record)
	assert.ErrorIs(t, err, store.ErrNewerFormat)
}

func TestAPositionsIDSurvivesInALetterAndItsReplay(t *testing.T) {
	for _, want := range []*consumer.Letter{sample(), large()} {
		b := newBroker()
		want.Message.Position.ID = "m-\xff"
		record, err := letter.Encode(t.Context(), b, want, 300)
		require.NoError(t, err)
		assert.Equal(t, "semel\x02L", string(record[:7]))
		assert.Contains(t, string(record), "\x00\x07\x06m-\xff", "it follows the key's ID")
		got, _, err := letter.Decode(t.Context(), b, record)
		require.NoError(t, err)
		assert.Equal(t, want, got)

		record, err = letter.EncodeReplay(t.Context(), b, got, 300)
		require.NoError(t, err)
		replay, err := b.open(record)
		require.NoError(t, err)
		assert.Equal(t, want.Message.Position, replay.Message.Position)
	}
}

func TestALanesLetterKeepsItsLaneAndIsReplayedAsARelease(t *testing.T) {
	for _, want := range []*consumer.Letter{sample(), large()} {
		b := newBroker()
		want.Lane, want.Reason = "0123456789abcdef01234567", consumer.ReasonParked
		record, err := letter.Encode(t.Context(), b, want, 1024)
		require.NoError(t, err)
		assert.Equal(t, "semel\x03L", string(record[:7]))
		got, _, err := letter.Decode(t.Context(), b, record)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Empty(t, letter.Removable([]*consumer.Letter{got}))

		got.Rekey("new")
		record, err = letter.EncodeReplay(t.Context(), b, got, 1024)
		require.NoError(t, err)
		replay, err := b.open(record)
		require.NoError(t, err)
		assert.Empty(t, replay.Parts)
		assert.Equal(t, &consumer.Message{
			Topic: want.Message.Topic, Position: want.Message.Position, Replays: want.Message.Replays + 1, Key: "new",
			Release: &consumer.Release{Lane: want.Lane, LetterID: want.ID, Reason: consumer.ReasonParked},
		}, replay.Message)
	}
}

func TestAlteredPartIsNoticed(t *testing.T) {
	b := newBroker()
	record, err := letter.Encode(t.Context(), b, large(), 300)
	require.NoError(t, err)
	b.parts[letter.Part{Owner: sample().ID, Number: 1, Offset: 101}][5]++
	_, _, err = letter.Decode(t.Context(), b, record)
	assert.ErrorIs(t, err, letter.ErrUnreadable)
}

func TestErrorTextGivesWayToASmallLimit(t *testing.T) {
	b, want := newBroker(), large()
	want.Error = strings.Repeat("e", 4096)
	record, err := letter.Encode(t.Context(), b, want, 512)
	require.NoError(t, err)
	assert.LessOrEqual(t, len(record), 512)
	got, _, err := letter.Decode(t.Context(), b, record)
	require.NoError(t, err)
	assert.Equal(t, want.Message, got.Message)
	assert.Contains(t, got.Error, "eeee")

	_, err = letter.Encode(t.Context(), b, want, 64)
	assert.True(t, retry.IsPermanent(err))
}

func TestReplayKeepsTheOriginalAndCarriesOnlyANewKey(t *testing.T) {
	for _, key := range []string{"", "new"} {
		b, l := newBroker(), large()
		want := l.Message
		want.Replays, want.Key, want.ID = 2, key, store.ID{}
		if key != "" {
			l.Rekey(key)
		}
		record, err := letter.EncodeReplay(t.Context(), b, l, 300)
		require.NoError(t, err)
		replay, err := b.open(record)
		require.NoError(t, err)
		assert.Equal(t, &want, replay.Message)
		require.Len(t, replay.Parts, 2)
		assert.NotEqual(t, l.ID, replay.Parts[0].Owner, "removing the letter must spare them")
	}
}

func TestMismatchIsReplayedOnlyUnderANewKey(t *testing.T) {
	l := sample()
	l.Reason = consumer.ReasonMismatch
	_, err := letter.EncodeReplay(t.Context(), nil, l, roomy)
	require.ErrorIs(t, err, store.ErrMismatch)
	l.Rekey("")
	require.ErrorIs(t, letter.CheckReplay(l), store.ErrEmptyKey)
	l.Rekey("new")
	assert.NoError(t, letter.CheckReplay(l))
}

func TestReplayWaitsForItsPartStoreAndIsSkippedOnceSettled(t *testing.T) {
	b := newBroker()
	record, err := letter.EncodeReplay(t.Context(), b, large(), 300)
	require.NoError(t, err)

	b.down = errors.New("down")
	_, err = b.open(record)
	require.ErrorIs(t, err, b.down)

	clear(b.parts)
	replay, err := b.open(record)
	require.NoError(t, err)
	assert.Nil(t, replay.Message)
	assert.Empty(t, b.letters)
}

func TestUnreadableReplayBecomesALetterThatSendsItAgain(t *testing.T) {
	b, record := newBroker(), []byte("semel\x02from a later release")
	b.down = errors.New("down")
	_, err := b.open(record)
	require.ErrorIs(t, err, b.down)

	b.down = nil
	replay, err := b.open(record)
	require.NoError(t, err)
	assert.Nil(t, replay.Message)
	require.Len(t, b.letters, 2)
	assert.Equal(t, b.letters[0].ID, b.letters[1].ID)
	assert.True(t, letter.IsID(b.letters[0].ID))

	again, err := letter.EncodeReplay(t.Context(), b, b.letters[1], roomy)
	require.NoError(t, err)
	assert.Equal(t, record, again)
}

func TestNoTwoNamesShareAToken(t *testing.T) {
	assert.Equal(t, "billing_v2-eu", letter.Token("billing_v2-eu"))
	assert.Equal(t, "a_b--2e7336dc8eba87ef472df568c35482ab", letter.Token("a.b"))
	long, seen := strings.Repeat("n", 300), map[string]bool{}
	for _, name := range []string{"", "a.b", "a_b", "a b", "a/b", "ä", "\xff", "*", ">", long, long + "x", letter.Token("a.b")} {
		token := letter.Token(name)
		assert.Regexp(t, `^[\w-]{1,100}$`, token)
		assert.False(t, seen[token], name)
		seen[token] = true
	}
}

func TestPartsNeedAPartStore(t *testing.T) {
	_, err := letter.Encode(t.Context(), nil, large(), 300)
	assert.True(t, retry.IsPermanent(err))
	record, err := letter.Encode(t.Context(), newBroker(), large(), 300)
	require.NoError(t, err)
	_, _, err = letter.Decode(t.Context(), nil, record)
	assert.ErrorIs(t, err, letter.ErrUnreadable)
}
