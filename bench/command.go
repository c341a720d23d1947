package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/bench/internal/byhand"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/retry"
)

// timeCommand times the semel command from its start to its exit. Its memory and
// allocations are another process's, so the trial has none to report.
func (t *trial) timeCommand(ctx context.Context, input string, env []string, args ...string) error {
	if t.lab.command == "" {
		dir, err := t.lab.tempDir()
		if err != nil {
			return err
		}
		path := filepath.Join(dir, "semel")
		if err := servers.Build("github.com/semel-go/semel/cmd/semel", path); err != nil {
			return err
		}
		t.lab.command = path
	}
	cmd := exec.CommandContext(ctx, t.lab.command, append(args, "--name", t.name)...)
	cmd.Stdin, cmd.Env = strings.NewReader(input), env
	defer delete(t.figures, allocs)
	defer delete(t.figures, peakMemory)
	return t.timed(func() error {
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("semel %s: %w: %s", args[0], err, output)
		}
		return nil
	})
}

// markKeys times recording a list of keys as done, from connecting onwards.
func (t *trial) markKeys(ctx context.Context) (err error) {
	keys, marked := t.keys(), 0
	if t.who == semel {
		if err := t.timeCommand(ctx, strings.Join(keys, "\n"), []string{"SEMEL_STORE=" + t.storeURL}, "mark", "--topic", "payments"); err != nil {
			return err
		}
		err = t.db.QueryRow(ctx, `select count(*) from `+table).Scan(&marked)
	} else {
		err = t.timed(func() error {
			db, err := byhand.OpenPgx(ctx, t.storeURL, 1)
			if err != nil {
				return err
			}
			defer db.Close()
			marked, err = byhand.Mark(ctx, db, keys)
			return err
		})
	}
	if err == nil && marked != len(keys) {
		err = fmt.Errorf("wrong result: %d of %d keys were marked", marked, len(keys))
	}
	return err
}

// replayLetters times sending a backlog of dead letters back to its consumer.
func (t *trial) replayLetters(ctx context.Context) error {
	if t.who != semel {
		return t.replayByHand(ctx)
	}
	b, err := t.openBacklog(ctx)
	if err != nil {
		return err
	}
	backend, err := t.openSemel(ctx)
	if err != nil {
		return err
	}
	refuse := consumer.Lease(backend, func(context.Context, *consumer.Message) error { return retry.Permanent(errPlanned) })
	if err := t.passUntimed(ctx, b, refuse, 0); err != nil {
		return err
	}
	broker, err := t.lab.address(envNATS)
	if err != nil {
		return err
	}
	if err := t.timeCommand(ctx, "", []string{"SEMEL_BROKER=" + broker}, "dlq", "replay", "--all"); err != nil {
		return err
	}
	if err := t.expectLetters(ctx, b, 0); err != nil {
		return err
	}
	if err := t.passUntimed(ctx, b, t.bindLease(backend).consumer, t.messages); err != nil {
		return err
	}
	return t.verify(ctx)
}

func (t *trial) replayByHand(ctx context.Context) error {
	var queues [2]*stream
	for i := range queues {
		var err error
		if queues[i], err = t.lab.newStream(ctx, &t.cleanups, jetstream.WorkQueuePolicy); err != nil {
			return err
		}
	}
	letters, replays := queues[0], queues[1]
	if err := t.publish(ctx, letters, func(int) {}); err != nil {
		return err
	}
	if err := t.timed(func() error { return byhand.Replay(ctx, letters.js, letters.name, replays.name+".replay") }); err != nil {
		return err
	}
	replayed, err := replays.js.Stream(ctx, replays.name)
	if err != nil {
		return err
	}
	if count := replayed.CachedInfo().State.Msgs; count != uint64(t.messages) {
		return fmt.Errorf("wrong result: %d of %d letters were replayed", count, t.messages)
	}
	return nil
}
