package redis

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/semel-go/semel/store"
)

var (
	//go:embed swap.lua
	swapSource string
	swapScript = goredis.NewScript(swapSource)

	//go:embed delete.lua
	deleteSource string
	deleteScript = goredis.NewScript(deleteSource)
)

// A call is one run of a script, on keys of one slot.
type call struct {
	keys []string
	args []any
}

// run sends the calls in one pipeline and returns their replies.
func (d *driver) run(ctx context.Context, script *goredis.Script, calls []call) ([][]any, error) {
	return await(ctx, func() ([][]any, error) {
		commands := make([]*goredis.Cmd, len(calls))
		pipe := d.client.Pipeline()
		for i, c := range calls {
			commands[i] = script.EvalSha(ctx, pipe, c.keys, c.args...)
		}
		_, err := pipe.Exec(ctx)

		// A restart or a failover empties the server's script cache.
		if unknownScript(err) {
			for i, c := range calls {
				if unknownScript(commands[i].Err()) {
					commands[i] = script.Eval(ctx, pipe, c.keys, c.args...)
				}
			}
			_, err = pipe.Exec(ctx)
		}

		replies := make([][]any, len(calls))
		for i := 0; err == nil && i < len(calls); i++ {
			replies[i], err = commands[i].Slice()
		}
		return replies, err
	})
}

func unknownScript(err error) bool { return goredis.HasErrorPrefix(err, "NOSCRIPT") }

// await returns what use returns, or gives up when the context ends. The client
// doesn't interrupt a read for a context, so use may go on until its ReadTimeout.
func await[T any](ctx context.Context, use func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := use()
		done <- outcome{value, err}
	}()

	select {
	case o := <-done:
		return o.value, classify(o.err)
	case <-ctx.Done():
		var zero T
		return zero, fmt.Errorf("redis: %w", ctx.Err())
	}
}

func classify(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, goredis.ErrClosed):
		return fmt.Errorf("%w: %w; close the store before its client", store.ErrUnusable, err)
	case goredis.IsAuthError(err):
		return fmt.Errorf("%w: redis: %w; check the user and the password", store.ErrUnusable, err)
	case forbidden(err):
		return fmt.Errorf("%w: redis: %w; the user needs EVAL, EVALSHA, TIME, GET, SET, DEL and SCAN on the store's keys", store.ErrUnusable, err)
	}
	return fmt.Errorf("redis: %w", err)
}

// forbidden recognises an ACL's refusal. Inside a script it has no code of its
// own, and its words depend on the server's version.
func forbidden(err error) bool {
	return goredis.IsPermissionError(err) ||
		strings.Contains(err.Error(), "ACL failure in script") ||
		strings.Contains(err.Error(), "The user executing the script can't")
}
