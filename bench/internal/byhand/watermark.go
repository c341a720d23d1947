package byhand

import (
	"context"
	"sync"
	"time"

	"github.com/semel-go/semel/internal/backoff"
)

// A watermark follows positions that start at zero and have no gaps.
type watermark struct {
	mu sync.Mutex
	// finished[i] is for the position next+i.
	next     int64
	finished []bool
}

// finisher returns the acknowledgement of one position.
func (w *watermark) finisher(position int64) func() error {
	return func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		for int64(len(w.finished)) <= position-w.next {
			w.finished = append(w.finished, false)
		}
		w.finished[position-w.next] = true
		return nil
	}
}

// advance returns the first unfinished position, and whether that is news.
func (w *watermark) advance() (next int64, moved bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.finished) > 0 && w.finished[0] {
		w.next, w.finished, moved = w.next+1, w.finished[1:], true
	}
	return w.next, moved
}

// keepCommitting tells a broker of its watermarks until ctx ends.
func keepCommitting(ctx context.Context, commit func() error) error {
	for backoff.Sleep(ctx, 25*time.Millisecond) {
		if err := commit(); err != nil {
			return err
		}
	}
	return nil
}
