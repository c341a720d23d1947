package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/semel-go/semel/observe"
)

// Invoke calls a handler for the jobs, under the timeout, and turns its panic into an error.
func (e *Engine) Invoke(ctx context.Context, handle func(context.Context) error, jobs ...*Job) (err error) {
	for _, j := range jobs {
		j.paid, j.failuresBefore, j.disprovedBefore = false, e.outage.failures.Load(), e.outage.disproved.Load()
	}
	e.handling.Add(1)
	defer e.handling.Add(-1)
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	if _, unobserved := e.Observer.(observe.Nop); !unobserved {
		var end func(error)
		ctx, end = e.Observer.StartAttempt(ctx, e.describe(jobs))
		defer func() { end(err) }()
	}
	returned := false
	defer func() {
		switch cause := recover(); {
		case cause != nil:
			err = fmt.Errorf("the handler panicked: %v\n%s", cause, debug.Stack())
		case !returned: // The worker's goroutine is going with it.
			err = errors.New("consumer: a handler called runtime.Goexit, as t.Fatal does: return an error instead")
			e.Fail(err)
		case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
			err = &timeoutError{e.Timeout, err}
		}
	}()
	err = handle(ctx)
	returned = true
	return err
}

func (e *Engine) describe(jobs []*Job) observe.Attempt {
	attempt := observe.Attempt{Consumer: e.Name, System: e.System, Number: jobs[0].attempts + 1, Messages: make([]observe.Carrier, len(jobs))}
	for i, j := range slices.Backward(jobs) {
		attempt.Destination, attempt.Messages[i] = j.Message.Describe()
	}
	return attempt
}

// A timeoutError is what a handler returned after its time was up.
type timeoutError struct {
	limit time.Duration
	err   error
}

func (e *timeoutError) Error() string {
	return fmt.Sprintf("the handler took more than %v: %v", e.limit, e.err)
}

func (e *timeoutError) Unwrap() []error { return []error{e.err, context.DeadlineExceeded} }
