package cli

import (
	"context"
	"errors"
	"io"
	"iter"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/text"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

const (
	defaultWait = 2 * time.Minute
	// refusedWait is short, because an address that never answered is usually a wrong one.
	refusedWait = 3 * time.Second
)

// retry repeats a step that is safe to repeat, on a server that has answered before,
// until its outage has lasted for --wait.
func (a *app) retry(ctx context.Context, step func() error) error {
	return a.retryFor(ctx, step, func(err error) time.Duration {
		if isFinal(err) {
			return 0
		}
		return time.Duration(a.wait)
	})
}

// connect is retry for the first contact, where only the network's errors pass for
// an outage: any other is more likely to be a wrong setting.
func (a *app) connect(ctx context.Context, step func() error) error {
	return a.retryFor(ctx, step, func(err error) time.Duration {
		netErr, _ := errors.AsType[net.Error](err)
		switch {
		case isFinal(err):
			return 0
		case netErr != nil && netErr.Timeout(), open.Unavailable(err):
			return time.Duration(a.wait)
		case open.Refused(err), errors.Is(err, syscall.ECONNRESET), errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return min(time.Duration(a.wait), refusedWait)
		}
		return 0
	})
}

func (a *app) retryFor(ctx context.Context, step func() error, limit func(error) time.Duration) error {
	var since time.Time
	for tries := 1; ; tries++ {
		err := step()
		if err == nil || ctx.Err() != nil {
			return err
		}
		if tries == 1 {
			since = time.Now()
		}
		next := backoff.After(tries)
		if time.Since(since)+next > limit(err) {
			return err
		}
		a.outageNote.Do(func() { a.note("trying again for up to %v: %v", text.Duration(limit(err)), err) })
		if !backoff.Sleep(ctx, next) {
			return err
		}
	}
}

// isFinal reports an error that is an answer, or that takes an operator to mend.
func isFinal(err error) bool {
	answers := []error{store.ErrBusy, store.ErrFull, store.ErrMismatch, letter.ErrNotSetUp, letter.ErrUnreadable}
	return store.Unmendable(err) || retry.IsPermanent(err) ||
		slices.ContainsFunc(answers, func(answer error) bool { return errors.Is(err, answer) })
}

// retryingLetters rides out outages for the dead letters in it.
type retryingLetters struct {
	consumer.DeadLetters
	app *app
}

func (r retryingLetters) Replay(ctx context.Context, letters []*consumer.Letter) error {
	return r.app.retry(ctx, func() error { return r.DeadLetters.Replay(ctx, letters) })
}

func (r retryingLetters) Discard(ctx context.Context, letters []*consumer.Letter) error {
	return r.app.retry(ctx, func() error { return r.DeadLetters.Discard(ctx, letters) })
}

// List starts over after an outage. It then skips what it has yielded, and letters
// that are newer than the command, which the operator can't have meant.
func (r retryingLetters) List(ctx context.Context) iter.Seq2[*consumer.Letter, error] {
	return func(yield func(*consumer.Letter, error) bool) {
		start, seen, again := time.Now(), map[string]bool{}, false
		err := r.app.retry(ctx, func() error {
			defer func() { again = true }()
			for l, err := range r.DeadLetters.List(ctx) {
				var name string
				switch {
				case errors.Is(err, letter.ErrUnreadable):
					name = err.Error()
				case err != nil:
					return err
				case again && l.Time.After(start):
					continue
				default:
					name = l.ID
				}
				if (!again || !seen[name]) && !yield(l, err) {
					return nil
				}
				seen[name] = true
			}
			return nil
		})
		if err != nil {
			yield(nil, err)
		}
	}
}
