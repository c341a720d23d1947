package redis

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/semel-go/semel/store"
)

// cluster is what the driver needs of a [goredis.ClusterClient].
type cluster interface {
	ForEachMaster(context.Context, func(context.Context, *goredis.Client) error) error
	MasterForKey(context.Context, string) (*goredis.Client, error)
}

type driver struct {
	client goredis.UniversalClient
	// cluster is nil for a single server.
	cluster    cluster
	keys       keyspace
	allowNoAOF bool
	logger     *slog.Logger
}

// The codes that swap.lua reports in place of a value.
const (
	codeAbsent int64 = iota
	codeForeign
	codeFull
)

var (
	errFull  = fmt.Errorf("%w: Redis is at its maxmemory; raise it, or shorten the retention", store.ErrFull)
	errReply = errors.New("redis: the script's reply is malformed")
)

func (d *driver) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	args := make([]any, 0, 3*len(writes))
	outcomes := make([]store.Swapped, len(writes))
	for i, w := range writes {
		expect := ""
		if w.Expect != 0 {
			expect = token(w.Expect)
		}
		args = append(args, expect, milliseconds(w.Keep), token(w.Token)+string(w.Data))
		outcomes[i] = store.Swapped{Written: true, Entry: store.Entry{ID: w.ID, Revision: w.Token}}
	}
	if err := d.exchange(ctx, outcomes, args); err != nil {
		return nil, err
	}
	return outcomes, nil
}

// Read runs the swap script, which goes to a primary whatever the client's
// routing of reads, and tells the server's time.
func (d *driver) Read(ctx context.Context, ids []store.ID) ([]store.Entry, error) {
	outcomes := make([]store.Swapped, len(ids))
	for i, id := range ids {
		outcomes[i].Entry.ID = id
	}
	if err := d.exchange(ctx, outcomes, nil); err != nil {
		return nil, err
	}
	entries := make([]store.Entry, len(ids))
	for i, outcome := range outcomes {
		if outcome.Err != nil {
			return nil, outcome.Err
		}
		entries[i] = outcome.Entry
	}
	return entries, nil
}

// exchange runs the swap script on the outcomes' IDs, in one round trip, and
// replaces the outcome of each that wasn't written.
func (d *driver) exchange(ctx context.Context, outcomes []store.Swapped, args []any) error {
	keys := make([]string, len(outcomes))
	for i := range outcomes {
		keys[i] = d.keys.key(outcomes[i].Entry.ID)
	}
	var calls []call
	for start := 0; start < len(keys); {
		end := start + d.together(outcomes[start:])
		c := call{keys: keys[start:end]}
		if args != nil {
			c.args = args[3*start : 3*end]
		}
		calls, start = append(calls, c), end
	}

	replies, err := d.run(ctx, swapScript, calls)
	if err != nil {
		return err
	}
	for i, reply := range replies {
		count := len(calls[i].keys)
		if err := applyReply(outcomes[:count], reply); err != nil {
			return err
		}
		outcomes = outcomes[count:]
	}
	return nil
}

// together returns how many of the leading outcomes one script may serve.
func (d *driver) together(outcomes []store.Swapped) int {
	if d.cluster != nil {
		for i := range outcomes {
			if outcomes[i].Entry.ID[0] != outcomes[0].Entry.ID[0] {
				return i
			}
		}
	}
	return len(outcomes)
}

func applyReply(outcomes []store.Swapped, reply []any) error {
	if len(reply)%2 != 1 {
		return errReply
	}
	header, _ := reply[0].(string)
	if len(header) != headerSize {
		return errReply
	}
	now := stampOf([]byte(header))
	for pairs := reply[1:]; len(pairs) > 0; pairs = pairs[2:] {
		i, ok := pairs[0].(int64)
		if !ok || i < 0 || i >= int64(len(outcomes)) {
			return errReply
		}
		entry, err := decodeStored(outcomes[i].Entry.ID, pairs[1], now)
		outcomes[i] = store.Swapped{Entry: entry, Err: err}
	}
	return nil
}

func decodeStored(id store.ID, stored any, now time.Duration) (store.Entry, error) {
	if value, ok := stored.(string); ok {
		return decodeValue(id, []byte(value), now)
	}
	switch stored {
	case codeAbsent:
		return store.Entry{ID: id}, nil
	case codeForeign:
		return foreignEntry(id), nil
	case codeFull:
		return store.Entry{}, errFull
	}
	return store.Entry{}, errReply
}

func (d *driver) Delete(ctx context.Context, id store.ID, revision store.Revision) error {
	_, err := d.run(ctx, deleteScript, []call{{keys: []string{d.keys.key(id)}, args: []any{token(revision)}}})
	return err
}

// Purge does nothing, because the server expires keys.
func (*driver) Purge(context.Context, []byte, int) (store.Purged, error) { return store.Purged{}, nil }

func (*driver) Close() error { return nil }
