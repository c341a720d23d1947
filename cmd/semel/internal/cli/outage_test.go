package cli

import (
	"context"
	"io"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/text"
)

// flakyLetters fails each listing one letter later, and gains a letter each time.
type flakyLetters struct {
	consumer.DeadLetters
	letters  []*consumer.Letter
	listings int
}

func (f *flakyLetters) List(context.Context) iter.Seq2[*consumer.Letter, error] {
	f.listings++
	return func(yield func(*consumer.Letter, error) bool) {
		for i, l := range f.letters {
			if i == f.listings && i < 3 {
				f.letters = append(f.letters, &consumer.Letter{ID: "new", Time: time.Now().Add(time.Millisecond)})
				yield(nil, io.EOF)
				return
			}
			yield(l, nil)
		}
	}
}

func (*flakyLetters) Replay(context.Context, []*consumer.Letter) error { return io.EOF }

func TestAListingThatStartsOverYieldsEachLetterOnceAndWaitingEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &app{output: newOutput(io.Discard, io.Discard), wait: text.Duration(time.Minute)}
		letters := retryingLetters{&flakyLetters{letters: []*consumer.Letter{{ID: "a"}, {ID: "b"}, {ID: "c"}}}, a}
		var ids []string
		for l, err := range letters.List(t.Context()) {
			require.NoError(t, err)
			ids = append(ids, l.ID)
		}
		assert.Equal(t, []string{"a", "b", "c"}, ids)

		start := time.Now()
		require.ErrorIs(t, letters.Replay(t.Context(), nil), io.EOF)
		assert.InDelta(t, 60, time.Since(start).Seconds(), 1)
	})
}
